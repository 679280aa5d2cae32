def pytest_addoption(parser):
    parser.addoption("--failovers", type=int, default=4, help="promotions in each failover check")
