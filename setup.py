from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

_NODE_REQUIREMENTS = Path("requirements-node.txt").read_text().splitlines()

setup(
    name="event_recon",
    version=ElementTree.parse("package.xml").findtext("version"),
    python_requires=">=3.10",  # ROS 2 Humble's
    description="Images, optical flow and depth from event cameras, in real time on a CPU.",
    license="Apache-2.0",
    packages=find_packages(include=["event_recon_ros*"]),
    package_data={
        "event_recon_ros": ["py.typed"],
        "event_recon_ros.models": ["weights/*.safetensors"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/event_recon"]),
        ("share/event_recon", ["package.xml", "requirements-node.txt"]),
        ("share/event_recon/launch", glob("launch/*.launch.py")),
        ("share/event_recon/config", glob("config/*.*")),
        ("share/event_recon/config/train", glob("config/train/*.yaml")),
    ],
    install_requires=[
        *(line for line in _NODE_REQUIREMENTS if not line.startswith("#")),
        "aedat>=2.1",
        "apsw>=3.40",
        "backports.zstd>=1; python_version < '3.14'",
        "faery>=0.7",
        "h5py>=3.8",
        "hdf5plugin>=4.1",
        "lz4>=4",
        "pyarrow>=14",
        "rosbags>=0.11.11",
        "scipy>=1.11",
        "tabulate>=0.8",
        "tqdm>=4.60",
    ],
    extras_require={
        "torch": [
            "brisque>=0.2",
            "huggingface_hub",
            "lpips",
            "onnx>=1.16",
            "onnxscript>=0.5",
            "pydantic>=2",
            "scikit-image>=0.22",
            "tensorboardX",
            "torch>=2.9",
        ],
        "cuda": ["numba-cuda[cu13]>=0.30"],
        "view": ["rerun-sdk>=0.47"],
        "test": ["hypothesis", "pytest"],
    },
    entry_points={
        "console_scripts": [
            "event-recon = event_recon_ros.cli:main",
            "reconstruct = event_recon_ros.ros.node:main",
        ]
    },
    zip_safe=False,
)
