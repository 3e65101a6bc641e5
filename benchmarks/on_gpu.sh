#!/usr/bin/env bash
# Every CUDA test and benchmark. Set PYRO_TPRIOR_DATA to a folder with omniglot/ and mnist10k.npz.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import torch; print(torch.cuda.get_device_name())'
python -m pytest -m cuda
python benchmarks/drop_in.py --device cuda
python benchmarks/speed.py --device cuda --peer 'stock Pyro' --peer 'tuned Pyro' --peer 'eager torch'
python -m pyro_tprior reproduce omniglot --workers 1 --out runs/reproduce-omniglot-gpu
