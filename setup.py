import runpy
from glob import glob

from setuptools import find_packages, setup

NAME = "groot_trt_ros"
COMMANDS = runpy.run_path(f"{NAME}/__main__.py")["COMMANDS"]  # It imports no dependency.
# Later pyarrows need NumPy 2 without saying so, and ROS 2 comes with NumPy 1.
DATASETS = ["av", "mcap>=1.6", "pyarrow<26", "rosbags>=0.11"]
COLLISIONS = ["pin>=4"]  # Pinocchio, which brings Coal
SIM = ["av", "mujoco>=3.2"]
SERVER = ["msgpack", "pyzmq"]
FLEET = [*SERVER, "psutil", "ray[serve]==2.61.*"]  # fleet/own_ray.py depends on Ray's insides.
DEMO_FILES = ["*.xml", "*.yaml", "checkpoint/*.*", "checkpoint/backbone/*"]

setup(
    name=NAME,
    version="0.1.0",
    description="Runs NVIDIA's GR00T N1.7 policy from ROS 2 topics to joint trajectories",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        f"{NAME}.apps": ["*.html", "*/*.html"],
        f"{NAME}.demo": DEMO_FILES,
        f"{NAME}.demo.sim": DEMO_FILES,
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/layouts", glob("layouts/*")),
        (f"share/{NAME}/config", [*glob("config/*"), f"{NAME}/demo/demo.yaml"]),
    ],
    install_requires=[
        "huggingface_hub",
        "jinja2",
        "numpy>=1.26",
        "onnx",
        "onnxruntime>=1.21",
        "onnxscript>=0.4",
        "opencv-python-headless<5",
        # torch upgrades setuptools, which then crashes colcon with Ubuntu 22.04's packaging 21.3.
        "packaging>=24.2",
        "pillow>=10.1",
        "pydantic>=2.6",
        "pyyaml",
        "rich>=13",
        "safetensors",
        "scipy>=1.11",
        "tokenizers>=0.20,<1",
        "torch",
        "tyro>=0.9",
    ],
    extras_require={
        "collisions": COLLISIONS,
        "datasets": DATASETS,
        "fleet": FLEET,
        "quantise": ["nvidia-modelopt[onnx]"],
        "server": SERVER,
        "sim": SIM,
        "tensorrt": ["tensorrt>=10.3"],
        "test": [
            *COLLISIONS,
            *DATASETS,
            *FLEET,
            *SIM,
            "filelock",
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest>=7",
            "pytest-xdist",
            "ruff",
            "tensorrt-rtx",
            "transformers>=4.57",
            "triton",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": [f"{name} = {NAME}.cli.{name}:main" for name in COMMANDS]},
    zip_safe=False,
)
