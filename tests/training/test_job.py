from threadpoolctl import threadpool_info, threadpool_limits

from bids_app.io.threads import original_blas_threads
from bids_app.models.recipe import Recipe
from bids_app.training.job import open_job
from bids_app.training.options import TrainOptions


def threads(kind):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == kind}


def test_a_job_leaves_the_cores_to_pytorch_except_where_numpy_works_alone(tmp_path):
    options = TrainOptions(tmp_path, tmp_path / "out")
    with threadpool_limits(2):
        with open_job(options, lambda folder: False, Recipe(), "key"):
            assert (threads("blas"), threads("openmp")) == ({1}, {2})
            with original_blas_threads():
                assert threads("blas") == {2}
            assert threads("blas") == {1}
        assert threads("blas") == {2}
