"""Times each stage of the pipeline, and compares the decoders with other libraries."""

import os
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import csv

from event_recon_ros.benchmark.streams import Stream
from event_recon_ros.benchmark.timing import WARM_UP_ITERATIONS, Stopwatch, Table
from event_recon_ros.counters import Counters
from event_recon_ros.depth.estimator import DepthEstimator
from event_recon_ros.events.batch import MAX_SENSOR_SIDE_PX, Events
from event_recon_ros.events.filters import EventFilter, FilterOptions
from event_recon_ros.events.validation import EventValidator
from event_recon_ros.flow.dis_flow import DisFlowEstimator
from event_recon_ros.flow.model_flow import get_model_flow
from event_recon_ros.formats.codecs.event_array import decode_event_array, encode_event_array
from event_recon_ros.formats.codecs.evt3 import Evt3Decoder, encode_evt3
from event_recon_ros.formats.codecs.serialization import EventMessage
from event_recon_ros.formats.readers.registry import open_recording
from event_recon_ros.geometry.poses import build_mount_matrix
from event_recon_ros.inference.backend import BackendOptions
from event_recon_ros.inference.predictor import Predictor, StackingOptions
from event_recon_ros.models.loader import load_models
from event_recon_ros.postprocessing import ImagePostprocessor, PostprocessingOptions
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_S

_FRONT_END_STAGES = ("decode EVT3", "validate and filter", "stack")
_OUTPUTS_BY_MOTION_STAGE = {
    "flow": ["flow"],
    "flow and depth": ["flow", "depth"],
    "flow and relative depth": ["flow", "relative_depth"],
}
_MAX_TEXT_EVENTS = 1_000_000


def time_stages(stream: Stream, settings: Settings) -> Table:
    """Return one row per stage, with its time per frame and its event rate.

    For a model that outputs flow, `infer` includes it, and `flow` is only its upsampling.
    """
    calibration, steps = stream
    size, stopwatch, counts = (calibration.width, calibration.height), Stopwatch(), Counters()
    decoder = Evt3Decoder()
    baseline_decoder = import_module("evt3").Decoder() if find_spec("evt3") else None
    validator = EventValidator(*size, counts)
    event_filter = EventFilter(*size, settings.select_options(FilterOptions), counts)
    backend_options = settings.select_options(BackendOptions)
    predictor = Predictor(
        load_models(settings.model)["image"],
        *size,
        settings.select_options(StackingOptions),
        backend_options,
    )
    postprocessor = ImagePostprocessor(*size, settings.select_options(PostprocessingOptions), None)
    mount = build_mount_matrix(settings.camera_mount)
    estimators = {
        stage: (DisFlowEstimator(*size, backend_options), DepthEstimator(*size, mount))
        for stage in _OUTPUTS_BY_MOTION_STAGE
    }
    for _, depth_estimator in estimators.values():
        depth_estimator.set_calibration(calibration)
    for pose, events in steps:
        evt3_words = encode_evt3(events)
        evt3_bytes = evt3_words.tobytes()
        event_array = encode_event_array(EventMessage(0, "", *size, events))
        with stopwatch("decode EventArray"):
            decode_event_array(event_array)
        if baseline_decoder:
            with stopwatch("decode EVT3, evt3 package"):
                baseline_decoder.feed(evt3_bytes)
        with stopwatch("decode EVT3"):
            decoder.decode(evt3_words)
        with stopwatch("validate and filter"):
            valid_batches = filter(None, validator.validate_batch(events))
            batches = [event_filter.filter_events(batch) for batch in valid_batches]
        with stopwatch("stack"):
            for batch in batches:
                predictor.add_events(batch)
            model_input = predictor.build_input(pose.t)
        with stopwatch("infer"):
            intensity = predictor.predict_outputs(model_input)["image"]
        with stopwatch("post-process"):
            image = postprocessor.process_image(intensity)
        for stage, (dis_estimator, depth_estimator) in estimators.items():
            depth_estimator.add_pose(pose)
            with stopwatch(stage):
                if "flow_error" in predictor.spec.outputs:
                    flow, commit_state = get_model_flow(predictor)
                else:
                    flow, commit_state = dis_estimator.estimate_flow(pose.t, image)
                if flow:
                    flow.compute_velocity(*size)
                    outputs = _OUTPUTS_BY_MOTION_STAGE[stage]
                    depth_estimator.estimate_depth(flow, outputs, commit_state, image)
    front_end_ms = np.sum([stopwatch.times_ms[stage] for stage in _FRONT_END_STAGES], 0)
    stopwatch.times_ms["decode, filter and stack"] = front_end_ms.tolist()
    step_events = [events for _, events in steps]
    table = _add_event_rates(stopwatch.build_table(), float(np.median([*map(len, step_events)])))
    return table | _time_text_readers(Events.concatenate(step_events)[:_MAX_TEXT_EVENTS])


def _write_csv(events: Events, path: Path) -> None:
    columns = {
        "t": events.t / NS_PER_S,
        "x": events.x,
        "y": events.y,
        "p": (events.p > 0).view(np.int8),
    }
    csv.write_csv(pyarrow.table(columns), path)


def _time_text_readers(events: Events) -> Table:
    stopwatch = Stopwatch()
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    with tempfile.TemporaryDirectory() as directory:
        _write_csv(events, path := Path(directory, "events.csv"))
        recording = open_recording(
            path, time_unit="s", width=MAX_SENSOR_SIDE_PX, height=MAX_SENSOR_SIDE_PX
        )
        for _ in range(WARM_UP_ITERATIONS + 5):
            with stopwatch("read text"):
                sum(map(len, recording.events()))
            with stopwatch("read text, pyarrow"):
                csv.read_csv(path, csv.ReadOptions(use_threads=False))
            if find_spec("polars"):
                with stopwatch("read text, polars"):
                    import_module("polars").read_csv(path)
    return _add_event_rates(stopwatch.build_table(), len(events))


def _add_event_rates(table: Table, event_count: float) -> Table:
    return {
        name: {**row, "million events/s": event_count / row["median ms"] / 1000}
        for name, row in table.items()
    }
