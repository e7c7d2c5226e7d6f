"""Resolves model names and paths, and loads the models."""

from pathlib import Path

from event_recon_ros.errors import InputError
from event_recon_ros.models.model_file import Model, read_model_file
from event_recon_ros.settings import Settings

_BUNDLED_DIRECTORY = Path(__file__).parent / "weights"
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".tar")


def load_model(name_or_path: str) -> Model:
    bundled = {path.stem: path for path in _BUNDLED_DIRECTORY.glob("*.safetensors")}
    path = bundled.get(name_or_path) or Path(name_or_path).expanduser()
    if not path.is_file():
        raise InputError(
            f"unknown model '{name_or_path}': it is neither a file nor a bundled model "
            f"({', '.join(sorted(bundled))})"
        )
    if path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        from event_recon_ros.models.third_party import load_third_party_checkpoint

        return load_third_party_checkpoint(path)
    return read_model_file(path)


def load_models(names: str) -> dict[str, Model]:
    """Map each primary output to its model. The default model is added if none outputs `image`."""
    listed = [names] if Path(names).is_file() else [name.strip() for name in names.split(",")]
    models = {model.spec.primary_output: model for model in map(load_model, listed)}
    if "displacement" in models:
        raise InputError(f"model={names} refines flow, and is not a model of events")
    if len(models) < len(listed):
        raise InputError(f"model={names} lists several models with the same output")
    return models if "image" in models else {**models, "image": load_model(Settings.model)}
