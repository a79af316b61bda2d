import pytest

from django_jobgroups import Job, PermanentError, hooks
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain, enqueued

pytestmark = pytest.mark.django_db

calls = []


@pytest.fixture(autouse=True)
def forget_calls():
    calls.clear()


def step(name, decorator=lambda method: method):
    """A method that records its call, and raises if the job is told to."""

    def method(self, *error):
        calls.append(f"{name}({error[0]})" if error else name)
        if name in self.raising:
            raise (PermanentError if self.for_good else ValueError)(name)

    return decorator(method)


class Traced(Job):
    raising: tuple[str, ...] = ()
    for_good: bool = False

    perform = step("perform")
    on_enqueue = step("on_enqueue")
    on_before = step("on_before")
    on_success = step("on_success")
    on_error = step("on_error")
    on_after = step("on_after")
    on_failure = step("on_failure")
    a = step("@enqueue", hooks.before_job_enqueue)
    b = step("@before", hooks.before_job_attempt)
    c = step("@success", hooks.after_job_success)
    d = step("@error", hooks.after_job_attempt_error)
    e = step("@failure", hooks.after_job_failure)
    f = step("@after", hooks.after_job_attempt)

    @hooks.around_job_attempt
    def g(self):
        calls.append("@around")
        try:
            yield
        except Exception as error:  # Tries to swallow it.
            calls.append(f"@around saw {error}")
        else:
            step("@around done")(self)


def attempt(job):
    job.enqueue()
    calls.clear()
    drain(raise_errors=False)
    return list(calls)


START = ["@around", "@before", "on_before", "perform"]
SUCCESS = [*START, "on_success", "@success", "on_after", "@after", "@around done"]


def after_error(name):
    return [f"on_error({name})", f"@error({name})", "on_after"]


def test_the_order_on_enqueue():
    Traced().enqueue()
    assert calls == ["@enqueue", "on_enqueue"]


def test_the_order_on_success():
    assert attempt(Traced()) == SUCCESS


@pytest.mark.parametrize("name", SUCCESS[1:6])
def test_an_exception_up_to_the_success_hooks_is_the_attempts_error(name):
    reached = SUCCESS[: SUCCESS.index(name) + 1]
    assert attempt(Traced(raising=(name,))) == [
        *reached,
        *after_error(name),
        "@after",
        f"@around saw {name}",
    ]
    assert JobRecord.objects.get().attempts == 1


@pytest.mark.parametrize("also_raising", ["", "on_error", "@error", "on_failure", "@after"])
def test_the_order_on_failure_whichever_later_hook_raises(also_raising):
    assert attempt(Traced(raising=("perform", also_raising), for_good=True)) == [
        *START,
        *after_error("perform"),
        "on_failure(perform)",
        "@failure(perform)",
        "@after",
        "@around saw perform",
    ]
    assert JobRecord.objects.get().last_error.endswith("PermanentError: perform\n")


@pytest.mark.parametrize("name", SUCCESS[6:])
def test_an_exception_in_a_later_hook_is_logged_and_success_stands(name, caplog):
    assert attempt(Traced(raising=(name,))) == SUCCESS
    assert not JobRecord.objects.exists()
    assert f"ValueError: {name}" in caplog.text


class Base(Job):
    raising = ()
    enter = step("base enter", hooks.before_job_attempt)
    also = step("base also", hooks.before_job_attempt)
    leave = step("base leave", hooks.after_job_attempt)
    perform = step("perform")


class Left(Base):
    enter = step("left enter", hooks.before_job_attempt)
    leave = step("left leave", hooks.after_job_attempt)


class Right(Base):
    enter = step("right enter", hooks.before_job_attempt)
    again = Base.also


class PlainMixin:
    audit = step("plain", hooks.before_job_attempt)


def test_hooks_chain_bases_first_once_each_and_unwind_in_reverse():
    class Diamond(PlainMixin, Left, Right):
        enter = step("own enter", hooks.before_job_attempt)
        leave = step("own leave", hooks.after_job_attempt)

    assert attempt(Diamond()) == [
        *["base enter", "base also", "right enter", "left enter", "plain", "own enter"],
        *["perform", "own leave", "left leave", "base leave"],
    ]


def test_none_switches_inherited_hooks_off():
    class Quiet(Left):
        enter = None

    assert attempt(Quiet()) == ["base also", "perform", "left leave", "base leave"]


def test_callbacks_are_overridden_and_a_decorated_one_runs_once():
    class Overriding(Traced):
        on_before = step("own on_before")
        on_success = step("own on_success", hooks.after_job_success)

    assert attempt(Overriding())[2:6] == ["own on_before", "perform", "own on_success", "@success"]


def test_an_enqueue_hook_may_fill_in_fields():
    class Stamped(Job):
        user: str = ""

        @hooks.before_job_enqueue
        def stamp(self):
            self.user = "ann"

        def perform(self):
            pass

    Stamped().enqueue()
    assert enqueued(Stamped) == [Stamped(user="ann")]


def test_an_enqueue_hook_that_raises_stops_the_enqueue():
    with pytest.raises(ValueError, match="on_enqueue"):
        Traced(raising=("on_enqueue",)).enqueue()
    assert not JobRecord.objects.exists()
