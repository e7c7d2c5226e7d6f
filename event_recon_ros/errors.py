"""Errors that are reported to users as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

# The argument of `pip install` that provides each module that an installation may lack.
_MODULES_OF_REQUIREMENT = {
    ".": "aedat apsw backports faery h5py hdf5plugin lz4 pyarrow rosbags scipy tabulate tqdm",
    "'.[torch]'": (
        "brisque huggingface_hub lpips onnx onnxscript pydantic skimage tensorboardX torch"
    ),
    "'.[cuda]'": "numba_cuda",
    "'.[view]'": "rerun",
}


class InputError(ValueError):
    """A file, message or setting that cannot be used. The text names the cause."""


class InferenceError(RuntimeError):
    """Inference cannot continue, for example because the GPU is out of memory."""


USER_ERRORS = (InputError, InferenceError, OSError, ModuleNotFoundError)


def describe_error(error: BaseException) -> str:
    """Return a one-line message for `error`, with the remedy for a missing dependency."""
    text = " ".join(str(error).split())
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        if package == "rclpy":
            return f"{text}: source ROS 2 first, or use `event-recon run`, which needs no ROS"
        for requirement, modules in _MODULES_OF_REQUIREMENT.items():
            if package in modules.split():
                return f"{text}: run pip install {requirement} in the source directory"
    return text


@contextmanager
def wrap_input_errors(origin: object, *library_errors: type[Exception]) -> Iterator[None]:
    """Re-raise an `InputError` or any of `library_errors` as an `InputError` naming `origin`."""
    error_types: tuple[type[Exception], ...] = (InputError, *library_errors)
    try:
        yield
    except error_types as error:
        text = str(error) or type(error).__name__
        raise InputError(text if str(origin) in text else f"{origin}: {text}") from error
