pytest_plugins = ["mao_harness.plugin", "tests.support.fixtures"]
