"""Where tasks run: in this process, or on Dask. A task's arguments may be other tasks' handles."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

from vicino._progress import Progress


class Here:
    """A task runs at once, and its handle is its result."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.least_tasks = 1  # of one kind, to keep all workers busy
        self.start("", 1)

    def start(self, stage: str, tasks: int) -> None:
        self.stage, self.done, self.total = stage, 0, max(tasks, 1)
        self.progress.show(0, self.total, stage)

    def count(self, _: Any = None) -> None:
        self.done += 1
        self.progress.show(min(self.done, self.total), self.total, self.stage)

    def reporter(self) -> Callable[[float], None] | None:
        """A task calls it with the share of its work that is done."""
        return lambda share: self.progress.show(self.done + share, self.total, self.stage)

    def submit(self, task: Callable[..., Any], *arguments: Any) -> Any:
        result = task(*arguments)
        self.count()
        return result

    def results(self, handles: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """Each with its number, as they come."""
        return enumerate(handles)


class OnDask(Here):
    def __init__(self, progress: Progress, distributed: Any, client: Any) -> None:
        super().__init__(progress)
        self.distributed, self.client = distributed, client
        self.futures: list[Any] = []
        # A stage ends with its last task, so there must be several for each thread.
        self.least_tasks = 6 * max(1, sum(client.nthreads().values()))

    def reporter(self) -> None:
        """Workers cannot reach the progress line, but their tasks are many and small."""

    def submit(self, task: Callable[..., Any], *arguments: Any) -> Any:
        # Earlier tasks first, so that tiles finish one after another.
        future = self.client.submit(task, *arguments, pure=False, priority=-len(self.futures))
        future.add_done_callback(self.count)
        self.futures.append(future)
        return future

    def results(self, handles: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        numbers = {future: number for number, future in enumerate(handles)}
        try:
            for future in self.distributed.as_completed(numbers, loop=self.client.loop):
                yield numbers[future], future.result()
        except (self.distributed.KilledWorker, CancelledError) as error:
            raise RuntimeError(f"Dask gave a task up: {error}") from error


@contextmanager
def runner_for(scheduler: Any, progress: Progress) -> Iterator[Here]:
    if scheduler is None:
        yield Here(progress)
        return
    try:
        distributed: Any = importlib.import_module("distributed")
    except ModuleNotFoundError as error:
        raise ImportError('a scheduler needs Dask. Run `pip install "vicino[dask]"`.') from error
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, distributed.Client):
            client = distributed.Client(scheduler, set_as_default=False)
            stack.callback(client.close)
        runner = OnDask(progress, distributed, client)
        try:
            yield runner
        finally:
            client.cancel(runner.futures)
