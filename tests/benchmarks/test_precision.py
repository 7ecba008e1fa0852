import pytest

from benchmarks import precision
from benchmarks.workload import WORKLOADS


@pytest.mark.full
@pytest.mark.parametrize("model", ["vidlpro", "pitvqa"])
def test_bfloat16_stays_near_float32_without_equalling_it(model):
    for differences in precision.compare(model, WORKLOADS["tiny"]).values():
        assert 1e-5 < differences["outputs"] < 0.05
        assert 1e-5 < differences["gradients"] < 0.2
