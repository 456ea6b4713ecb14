import matplotlib
import pytest
import torch
from dowhy import gcm
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
# One thread for each test worker: more only contend for the same cores.
torch.set_num_threads(1)
threadpool_limits(1)
gcm.config.disable_progress_bars()
gcm.config.set_default_n_jobs(1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(autouse=True)
def seeded():
    gcm.util.general.set_random_seed(0)
