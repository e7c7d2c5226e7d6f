import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from event_recon_ros import InputError, __version__
from event_recon_ros.cli import main
from event_recon_ros.errors import describe_error

ROOT = Path(__file__).parents[1]
NODE_REQUIREMENTS = ROOT / "requirements-node.txt"


def test_the_command_and_the_ros_package_report_one_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"event-recon {__version__}\n"
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == __version__


def test_the_lock_pins_every_declared_dependency():
    declared = set(re.findall(r'"([\w.-]+)>=', (ROOT / "setup.py").read_text()))
    declared |= set(re.findall(r"^([\w.-]+)>=", NODE_REQUIREMENTS.read_text(), re.M))
    pinned = set(re.findall(r"^([\w-]+)==", (ROOT / "requirements.lock").read_text(), re.M))
    assert len(declared) > 10
    assert {re.sub("[._]", "-", name.lower()) for name in declared} <= pinned


def test_the_node_imports_no_file_reader_and_a_file_names_the_install_command(tmp_path):
    required = (ROOT / "setup.py").read_text().partition("extras_require")[0]
    absent = re.findall(r'"(\w+)[\w.]*>=', required)
    assert {"pyarrow", "hdf5plugin", "rosbags", "scipy"} <= set(absent)
    script = f"""
import importlib.util, sys
sys.modules.update(dict.fromkeys({absent}))
import event_recon_ros.live.worker, event_recon_ros.live.warm_up
if importlib.util.find_spec("rclpy"):
    import event_recon_ros.ros.recon_node
from event_recon_ros.cli import main
sys.exit(main(["info", sys.argv[1]]))
"""
    (path := tmp_path / "events.h5").touch()
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    (line,) = process.stderr.splitlines()
    assert line.endswith("run pip install . in the source directory")


@pytest.mark.parametrize(
    ("module", "extra"),
    [("onnxscript.optimizer", "torch"), ("numba_cuda", "cuda"), ("rerun", "view")],
)
def test_a_missing_module_names_its_extra(module, extra):
    assert f"pip install '.[{extra}]'" in describe_error(ModuleNotFoundError(name=module))


def test_a_checkpoint_from_before_the_zip_format_loads_unless_truncated(tmp_path):
    torch = pytest.importorskip("torch")
    from event_recon_ros.models.torch_checkpoint import load_checkpoint

    values = torch.arange(24.0).reshape(4, 6)
    expected = {"view": values[1:, ::2].T, "all": values, "count": torch.tensor(7)}
    torch.save(expected, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(load_checkpoint(path), expected)
    content = path.read_bytes()
    for size in range(0, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="damaged"):
            load_checkpoint(path)
