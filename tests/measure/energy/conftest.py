import shutil
from contextlib import ExitStack

import pytest

from patchwatt.base.host.access import LocalHost, compiled
from patchwatt.measure.energy.meter import Metering


@pytest.fixture(scope="session")
def sampler_program(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("home"), "sampler")


@pytest.fixture
def settings(settings, sampler_program):
    shutil.copytree(sampler_program.parent, settings.home / "programs")
    return settings


@pytest.fixture
def meter_of(settings):
    with ExitStack() as held:

        def opened(sysfs, core=None, host=LocalHost, **changes):
            return held.enter_context(Metering.of(settings.model_copy(update=changes), core).open(host(sysfs)))

        yield opened
