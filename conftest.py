"""With `--require-data`, a test that skips for want of real data or a browser fails."""

import gc

import pytest

REQUIRED_RESOURCES = "../shared", "chromium"


def pytest_addoption(parser):
    parser.addoption(
        "--require-data",
        action="store_true",
        help="fail the tests that would be skipped without ../shared or chromium",
    )


def pytest_collection_finish():
    # Otherwise every full garbage collection traverses all that PyTorch and the others imported.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-data"):
        reason = str(report.longrepr[-1]) if isinstance(report.longrepr, tuple) else ""
        if any(resource in reason for resource in REQUIRED_RESOURCES):
            report.outcome, report.longrepr = "failed", reason
    return report
