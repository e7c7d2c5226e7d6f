"""Write a model as one standalone ONNX file, for any sensor size."""

import argparse
from pathlib import Path

from event_recon_ros.export.output_file import check_output_file
from event_recon_ros.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default=Settings.model,
        help="a bundled model's name, or the path of a model file or of a FireNet or E2VID "
        "checkpoint (default: %(default)s)",
    )
    parser.add_argument("--out", type=Path, required=True, help="the .onnx file")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")


def execute(arguments: argparse.Namespace) -> None:
    check_output_file(arguments.out, (".onnx",), arguments.overwrite)

    from event_recon_ros.models.loader import load_model
    from event_recon_ros.models.standalone_onnx import export_standalone_onnx

    standalone = export_standalone_onnx(load_model(arguments.model))
    arguments.out.write_bytes(standalone.SerializeToString())
    print(f"{standalone.doc_string}\nSee {arguments.out}")
