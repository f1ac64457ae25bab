"""Interpreters written in Python, found through the entry points of installed packages."""

import asyncio
import concurrent.futures
import json
import threading
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

import msgspec

from escadre.dialects.objects import Object
from escadre.kinds.rules import InterpreterError, Kind, Operation, OverLimit, Problem, Question, Source
from escadre.plugin import Dependency, Interpreter, Replicas, Report

ENTRY_POINT_GROUP = "escadre.interpreters"
SECONDS = 5.0
_THREADS = 8
_METHODS = {
    Operation.REPLICAS: "replicas",
    Operation.REVISE: "revise",
    Operation.RETAIN: "retain",
    Operation.REFLECT: "reflect",
    Operation.HEALTH: "healthy",
    Operation.AGGREGATE: "aggregate",
    Operation.DEPENDENCIES: "dependencies",
}


@dataclass(eq=False)
class _Method:
    name: str
    interpreter: Interpreter
    concurrency: int = _THREADS // 2
    # A thread cannot be stopped, so one that overruns keeps its place until it ends.
    _places: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_THREADS))

    async def ask(self, question: Question) -> Any:
        if not self._places.acquire(blocking=False):
            raise OverLimit(f"{_THREADS} earlier calls have not returned; mend the plug-in and restart Escadre")
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()
        # A daemon and not a pool's thread, for which the process would wait at exit.
        threading.Thread(target=self._run, args=(question, outcome), name=self.name, daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(outcome), SECONDS)
        except TimeoutError:
            raise OverLimit(f"no answer within {SECONDS:g} s") from None

    def _run(self, question: Question, outcome: concurrent.futures.Future[Any]) -> None:
        try:
            obj, extra = msgspec.json.decode(msgspec.json.encode([question.obj, question.extra]))
            answer = json.dumps(self._answer(question.operation, obj, extra), allow_nan=False)
            outcome.set_result(msgspec.json.decode(answer))
        except BaseException as error:
            outcome.set_exception(InterpreterError(f"{type(error).__name__}: {error}"))
        finally:
            self._places.release()

    def _answer(self, operation: Operation, obj: Object, extra: Any) -> Any:
        match operation:
            case Operation.REPLICAS:
                return _replicas(self.interpreter.replicas(obj))
            case Operation.AGGREGATE:
                return {**obj, "status": self.interpreter.aggregate(obj, [_report(item) for item in extra])}
            case Operation.DEPENDENCIES:
                return [_dependency(*numbered) for numbered in enumerate(self.interpreter.dependencies(obj))]
        method = getattr(self.interpreter, _METHODS[operation])
        return method(obj) if extra is None else method(obj, extra)


def _replicas(answer: object) -> list[Any]:
    if not isinstance(answer, Replicas):
        raise TypeError(f"the answer must be an escadre.plugin.Replicas, not {type(answer).__name__}")
    requirements: Object = {"resourceRequest": dict(answer.requests)} if answer.requests else {}
    if answer.node_selector or answer.tolerations:
        requirements["nodeClaim"] = {"nodeSelector": dict(answer.node_selector), "tolerations": answer.tolerations}
    return [answer.count, requirements]


def _dependency(index: int, entry: object) -> Object:
    if not isinstance(entry, Dependency):
        raise TypeError(f"dependencies[{index}] must be an escadre.plugin.Dependency, not {type(entry).__name__}")
    return {
        "apiVersion": entry.api_version,
        "kind": entry.kind,
        "name": entry.name,
        "labelSelector": entry.label_selector,
    }


def _report(item: Object) -> Report:
    return Report(
        cluster=item["clusterName"],
        applied=item.get("applied", False),
        healthy=item.get("health") == "Healthy",
        status=item.get("status"),
    )


class Plugins:
    """The installed plug-ins. Of two for the same kind and operation, the first by name answers."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._methods: dict[tuple[Kind, Operation], _Method] = {}
        for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
            try:
                self._add(entry.name, entry.load())
            except (Exception, SystemExit) as error:
                message = f"{entry.value} did not load: {type(error).__name__}: {error}"
                self.problems.append(Problem("Plug-in", entry.name, "LoadFailed", message))

    def find(self, kind: Kind, operation: Operation) -> list[Source]:
        method = self._methods.get((kind, operation))
        return [method] if method else []

    def _add(self, name: str, subclass: object) -> None:
        if not (isinstance(subclass, type) and issubclass(subclass, Interpreter)):
            raise TypeError("it is not a subclass of escadre.plugin.Interpreter")
        interpreter = subclass()
        kind = (interpreter.api_version, interpreter.kind)
        for operation, method in _METHODS.items():
            if getattr(subclass, method) is getattr(Interpreter, method):
                continue
            first = self._methods.setdefault((kind, operation), _Method(f"plug-in {name}", interpreter))
            if first.interpreter is not interpreter:
                message = f"{method} is not used: {first.name} has it for {interpreter.kind} too"
                self.problems.append(Problem("Plug-in", name, "Duplicate", message))
