"""Writes scores as a Markdown table, as JSON and as a comparison image."""

import json
from pathlib import Path

import cv2
import numpy as np

from event_recon_ros.evaluation.evaluator import Scores
from event_recon_ros.evaluation.motion_metrics import MAX_DEPTH_M
from event_recon_ros.export.tables import format_markdown_table
from event_recon_ros.export.visualization import add_captions

REPORT_FILES = ("scores.md", "scores.json", "comparison.png")
_MASK_NOTE = "masked means pixels with an event"
_PROTOCOL_NOTES = {
    "image": "at the reference frames' times",
    "flow": f"in pixels per interval, paired by time; {_MASK_NOTE}",
    "depth": f"at the ground truth's times, up to {MAX_DEPTH_M} m; {_MASK_NOTE}",
}


def format_report(scores_by_output: dict[str, Scores]) -> str:
    """Return a Markdown section for each of `image`, `flow` and `depth` that is given."""
    return "\n\n".join(_format_section(*item) for item in scores_by_output.items())


def write_report(scores_by_output: dict[str, Scores], output_directory: Path) -> None:
    """Write `REPORT_FILES`, replacing earlier ones. The image needs `image` scores."""
    markdown_path, json_path, image_path = (output_directory / name for name in REPORT_FILES)
    output_directory.mkdir(parents=True, exist_ok=True)
    markdown_path.write_text(format_report(scores_by_output) + "\n")
    document = {
        output: {
            "frames": scores.frame_count,
            "cut": str(scores.evaluation_range),
            "mask": _PROTOCOL_NOTES[output],
            **({"lpips_backbone": scores.lpips_backbone} if scores.lpips_backbone else {}),
            "models": scores.by_model,
            "omitted_frames": scores.omitted_frames,
        }
        for output, scores in scores_by_output.items()
    }
    json_path.write_text(json.dumps(document, indent=2) + "\n")
    image_path.unlink(missing_ok=True)
    if image_scores := scores_by_output.get("image"):
        captions = ["frame", *(Path(model).stem for model in image_scores.by_model)]
        comparison = add_captions(np.vstack(image_scores.comparison_rows), captions)
        image_path.write_bytes(cv2.imencode(".png", comparison)[1].data)


def _format_section(output: str, scores: Scores) -> str:
    heading = f"{output}: {scores.frame_count} frames {scores.evaluation_range}"
    heading += f", {_PROTOCOL_NOTES[output]}"
    if scores.lpips_backbone:
        heading += f"; LPIPS on {scores.lpips_backbone}"
    paragraphs = [heading, format_markdown_table(scores.by_model)]
    omitted = {
        model: {name: float(count) for name, count in counts.items()}
        for model, counts in scores.omitted_frames.items()
        if counts
    }
    if omitted:
        paragraphs.append(format_markdown_table(omitted, "frames omitted as NaN", 0))
    return "\n\n".join(paragraphs)
