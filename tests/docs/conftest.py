def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the examples that are slow")


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        return hasattr(item, "callspec") and item.callspec.params["block"].mark == "full"

    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
