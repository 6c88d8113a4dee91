"""What an operator can do from the pages. The name on record is always the account's."""

import flask
from werkzeug.wrappers import Response

from edge_agent.remote.messages import Action, Order
from edge_agent.works import works_of
from firmware_bridge.errors import InputError
from spanward.archive.wording import sentence
from spanward.pages import asking, notes
from spanward.pages.access.guard import local_address, operator
from spanward.pages.passage import healthy_like

ORDERS: dict[str, Action] = {name: name for name in ("acknowledge", "sensor_swap", "model_rollback", "rebaseline")}
actions = flask.Blueprint("actions", __name__, url_prefix="/bridge/<site>")


@actions.post("/order")
def order(site: str) -> Response:
    by, form = _operator(site), flask.request.form
    subject = form.get("subject", "")
    if form.get("action") not in ORDERS or not subject.isprintable() or len(subject) > 200:
        raise InputError("the pages cannot send that order")
    return _back(asking.source().act(site, Order(ORDERS[form["action"]], by, _why(), subject)))


@actions.post("/works")
def declare_works(site: str) -> Response:
    by, form = _operator(site), flask.request.form
    works = works_of(form.get("name", "").strip(), form.get("from", ""), form.get("until", ""))
    declared = Order("works", by, _why(), works.name, first_ns=works.start_ns, last_ns=works.end_ns)
    return _back(asking.source().act(site, declared))


@actions.post("/stop-calls")
def stop_calls(site: str) -> Response:
    by = _operator(site)
    asking.source().stop_calls(asking.bridge(site).record, by, _why())
    return _back("The calls about this silence have stopped.")


@actions.post("/fetch")
def fetch(site: str) -> Response:
    by, source = _operator(site), asking.source()
    result = asking.result(site, flask.request.form.get("result", ""))
    for each in filter(None, [result, healthy_like(source, site, result)]):
        source.fetch(site, each, by)
    return _back("The samples have been asked for. They appear here when they have arrived.")


@actions.post("/notes")
def add_note(site: str) -> Response:
    by, form = _operator(site), flask.request.form
    first = asking.day(form.get("first", ""), "The first day")
    days = first, asking.day(form["last"], "The last day") if form.get("last") else first
    notes.add_note(asking.source(), site, days, form.get("kind", ""), form.get("text", ""), by)
    return _back("The note is on the timeline.")


@actions.post("/notes/withdraw")
def withdraw_note(site: str) -> Response:
    by = _operator(site)
    notes.withdraw_note(asking.source(), site, flask.request.form.get("id", ""), by)
    return _back("The note is withdrawn.")


@actions.errorhandler(InputError)
def refused(error: InputError) -> Response:
    return _back(f"That was not done: {error}", "refused")


def _operator(site: str) -> str:
    if (name := operator()) is None:
        flask.abort(403, "Only an operator who is signed in can change anything.")
    asking.bridge(site)
    return name


def _why() -> str:
    if not 0 < len(note := flask.request.form.get("note", "").strip()) <= notes.MOST_LETTERS:
        raise InputError(f"say why, in up to {notes.MOST_LETTERS} characters; it goes on record")
    return note


def _back(words: str, outcome: str = "done") -> Response:
    flask.flash(sentence(words)[:1000], outcome)
    return flask.redirect(local_address(flask.request.form.get("back", "/")), 303)
