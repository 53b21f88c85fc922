#!/bin/bash
# Installs the last commit as users do, each way into a new environment outside the checkout, and runs it there.
#   installs.sh [wheel] [git] [clone] [newer-torch]
# Each way builds the package, and downloads PyTorch unless pip has it in its cache. The first two also download the
# extras and 460 MB of models.
# KEEP_IN names an empty folder to work in, where the last environment then stays.
set -eux
checkout=$(git rev-parse --show-toplevel)
scratch=${KEEP_IN:-$(mktemp -d)}
test -n "${KEEP_IN:-}" || trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$checkout" "$scratch/clone"
cd "$scratch"

enter_new_environment() {
  rm -rf venv
  "${PYTHON:-python3}" -m venv venv
  . venv/bin/activate
}

# The path has no compiler. The doctor runs a model eagerly, compiled, and in npu-run.
check_installation() {
  cd "$scratch"
  env -u PYTHONPATH PATH="$scratch/venv/bin" TORCH_NPU_CACHE_DIR="$scratch/cache" npu doctor
  npu-run --help > /dev/null
  python -I -c '
import importlib.metadata
names = {file.parts[0] for file in importlib.metadata.files("torch-npu-emulator")} - {"..", "torch_npu", "pytest_torch_npu"}
assert all(name.endswith(".dist-info") for name in names), names'
}

# What a user does first with each extra.
check_extras() (
  rm -rf use
  mkdir use
  cd use
  cp ../clone/examples/demo.py ../clone/examples/inference.py ../clone/tests/portability/installed_provider.py .
  unset PYTHONPATH
  export TORCH_NPU_CACHE_DIR="$PWD/cache"
  pip install 'torch-npu-emulator[debugger,demo,language,onnx]'
  PATH="$scratch/venv/bin" # It has no compiler.

  python demo.py
  encoder=$(python -c 'import huggingface_hub as hub; print(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))')
  npu analyze "$encoder" --check
  python installed_provider.py "$encoder"
  npu compile HuggingFaceTB/SmolLM2-135M-Instruct --weights int8 --context 256 -o language.npu
  npu generate language.npu 'What is the capital of France?' --temperature 0 --max-tokens 16 > reply.txt
  [[ $(< reply.txt) == *Paris* ]]
  npu run inference.py --record run.npur
  npu debug run.npur --screenshot window.png
  python -c 'from PIL import Image; assert len(Image.open("window.png").getcolors(1 << 24)) > 100'
)

for way in ${@:-wheel git clone newer-torch}; do
  enter_new_environment
  case $way in
    wheel)
      pip install build
      python -m build --outdir dist clone # Makes an sdist, and the wheel from that.
      deactivate
      enter_new_environment
      pip install torch==2.13.0 dist/*.whl ;;
    git)
      pip install torch==2.13.0 "git+file://$checkout" ;;
    clone)
      cd clone
      pip install torch==2.13.0 . ;;
    newer-torch)
      cd clone
      rm -rf build
      pip install torch==2.14.1 'setuptools>=77' cmake ninja
      pip install --no-build-isolation . ;;
    *)
      exit 2 ;;
  esac
  check_installation
  case $way in wheel | git) check_extras ;; esac
  deactivate
done
