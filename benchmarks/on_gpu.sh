#!/usr/bin/env bash
# The checks and benchmarks that need a GPU, in pieces of under 8 minutes, most valuable first.
#
#   benchmarks/on_gpu.sh pack            with a network: fetch what a bare torch image lacks into .whl/
#   benchmarks/on_gpu.sh tests           the default command, a table, and the CUDA tests
#   benchmarks/on_gpu.sh steps           our steps against peers'
#   benchmarks/on_gpu.sh omniglot        the paper's model, each prior
#
# A piece needs no network, goes on after a failure, and writes PIECE.log and summary.txt to $OUT.
# DEVICE=cpu rehearses it. With PYRO_TPRIOR_DATA set, the last two use Omniglot, and otherwise images of its shape.
set -uo pipefail
cd "$(dirname "$0")/.."

PYTHON=${PYTHON:-python3} DEVICE=${DEVICE:-cuda} OUT=${OUT:-runs/gpu} WHEELS=${WHEELS:-.whl}
MISSING=(pyro-ppl pyro-api opt-einsum pooch platformdirs graphviz openpyxl et-xmlfile pytest-xdist execnet)
BUDGET=${BUDGET:-450} failures=0

check() { # A name, its most seconds, and a command.
    local name=$1 limit=$(($2 < BUDGET - SECONDS ? $2 : BUDGET - SECONDS)) start=$SECONDS status=skipped
    shift 2
    if ((limit > 0)); then
        echo "== $name" | tee -a "$OUT/$piece.log"
        timeout -k 5 "$limit" "$@" 2>&1 | tee -a "$OUT/$piece.log" && status=passed || status=FAILED
    fi
    [[ $status == passed ]] || failures=$((failures + 1))
    echo "$piece: $name: $status in $((SECONDS - start)) s" >>"$OUT/summary.txt"
}

tests() {
    "$PYTHON" -c "import numpy, pandas; x = numpy.random.default_rng(0).standard_t(4, (5000, 8)).round(2)
pandas.DataFrame(x).add_prefix('x').assign(sign=numpy.where(x[:, 0] > 0, 'up', 'down')).to_csv('$work/t.csv', index=False)"
    check "default command" 90 "$PYTHON" -m pyro_tprior train --prior batch-st --device "$DEVICE" --quiet --out "$work/ovals"
    check "table" 90 "$PYTHON" -m pyro_tprior train "$work/t.csv" --device "$DEVICE" --quiet --out "$work/table"
    check "what-if" 30 "$PYTHON" -m pyro_tprior sample "$work/table" --given x0=-8 --device "$DEVICE" -o "$work/new.csv"
    check "CUDA tests" 330 "$PYTHON" -m pytest -q tests/test_cuda.py -p no:cacheprovider
}

steps() {
    local peers=(--peer "stock Pyro" --peer "eager torch" --table steps --rounds 1 --batch-size 32 --device "$DEVICE")
    for prior in batch-st mvn-diag mvt-diag mvn-full mvt-full; do
        check "$prior" 150 "$PYTHON" benchmarks/speed.py --workload omniglot --prior "$prior" "${peers[@]}"
    done
    check "drop-in" 200 "$PYTHON" benchmarks/drop_in.py --device "$DEVICE"
}

omniglot() {
    local data=omniglot paper=(--network linear --no-bias --latent-dim 25 --batch-size 32 --lr 1e-4 --decay 0 --validation 0)
    if [[ -z ${PYRO_TPRIOR_DATA:-} ]]; then
        data=$work/images.npy
        "$PYTHON" -c "import numpy; numpy.save('$data', numpy.random.default_rng(0).random((4000, 105, 105)) > 0.08)"
    fi
    for prior in batch-st mvn-diag mvt-diag mvn-full mvt-full; do
        check "$prior" 120 "$PYTHON" -m pyro_tprior train "$data" --prior "$prior" "${paper[@]}" \
            --epochs "${EPOCHS:-10}" --compile "${COMPILE:-on}" --device "$DEVICE" --quiet --out "$work/$prior"
    done
}

piece=${1:-}
case $piece in
pack) exec "$PYTHON" -m pip download -q --no-deps --only-binary=:all: --python-version 3.12 -d "$WHEELS" "${MISSING[@]}" ;;
tests | steps | omniglot) ;;
*) sed -n '2,10s/^# \?//p' "$0" >&2 && exit 2 ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$OUT"
export PYTHONPATH=$PWD:$work/site PYTHONUNBUFFERED=1
if [[ -d $WHEELS ]]; then
    check "install" 60 "$PYTHON" -m pip install -q --no-index --no-deps --no-compile --target "$work/site" "$WHEELS"/*.whl
fi
check "versions" 60 "$PYTHON" -c "import sys, torch
print(sys.version, torch.__version__, torch.cuda.get_device_name() if '$DEVICE' == 'cuda' else 'CPU')"
"$piece"
grep "^$piece:" "$OUT/summary.txt"
exit $((failures > 0))
