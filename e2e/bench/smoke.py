"""The duration of a post-deploy check."""

import time
from contextlib import closing

from e2e.bench.measure import Measurement, get_elapsed_ms
from mao_harness.sandbox import Sandbox


async def measure_smoke_run(product):
    """Time `mao-e2e smoke` against the server, in an account of 477 sessions."""
    user, samples = await product.load_account(477), []
    with closing(Sandbox(product.temp_directory / "smoke")) as sandbox:
        sandbox.connect(product.url, user.token)
        arguments = "smoke", "--url", product.url, "--token-env", "MAO_TOKEN"
        for _ in range(3):
            start_time = time.perf_counter()
            result = sandbox.run(*arguments, program="mao-e2e")
            assert result.returncode == 0, result.stdout + result.stderr
            samples.append(get_elapsed_ms(start_time))
    yield Measurement("`mao-e2e smoke`, instant model", samples)
