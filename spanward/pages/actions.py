"""What an operator can do from the pages. The name on record is always the account's."""

from collections.abc import Callable
from datetime import date

import flask
from werkzeug.wrappers import Response

from edge_agent.remote.messages import Action, Order
from edge_agent.works import works_of
from firmware_bridge.errors import InputError
from spanward.archive.wording import dates
from spanward.pages import asking, notes
from spanward.pages.access.guard import local_address, operator
from spanward.pages.passage import healthy_like

ORDERS: dict[str, Action] = {name: name for name in ("acknowledge", "sensor_swap", "model_rollback", "rebaseline")}
actions = flask.Blueprint("actions", __name__, url_prefix="/bridge/<site>")
Act = Callable[[str, str], str]  # from the site and the operator to what came of it


def _form(path: str) -> Callable[[Act], None]:
    def register(act: Act) -> None:
        def view(site: str) -> Response:
            if (by := operator()) is None:
                flask.abort(403, "Only an operator who is signed in can change anything.")
            asking.bridge(site)
            flask.current_app.config["OUTCOMES"].once(lambda: act(site, by))
            back = local_address(flask.request.form.get("back", "/"))
            return flask.redirect(f"{back}#outcome" if flask.request.form.get("place") else back, 303)

        actions.add_url_rule(path, act.__name__, view, methods=["POST"])

    return register


@_form("/order")
def order(site: str, by: str) -> str:
    form = flask.request.form
    subject, unload = form.get("subject", ""), form.get("unload") == "yes"
    if form.get("action") not in ORDERS or not subject.isprintable() or len(subject) > 200:
        raise InputError("the pages cannot send that order")
    if form["action"] == "rebaseline":
        _check_rebaseline(site, unload)
    return asking.source().act(site, Order(ORDERS[form["action"]], by, _why(), subject, unload=unload))


@_form("/works")
def declare_works(site: str, by: str) -> str:
    form = flask.request.form
    works = works_of(form.get("name", "").strip(), form.get("from", ""), form.get("until", ""))
    declared = Order("works", by, _why(), works.name, first_ns=works.start_ns, last_ns=works.end_ns)
    return asking.source().act(site, declared)


@_form("/stop-calls")
def stop_calls(site: str, by: str) -> str:
    asking.source().stop_calls(asking.bridge(site).record, by, _why())
    return "The calls about this silence have stopped."


@_form("/fetch")
def fetch(site: str, by: str) -> str:
    source, result = asking.source(), asking.result(site, flask.request.form.get("result", ""))
    for each in filter(None, [result, healthy_like(source, site, result)]):
        source.fetch(site, each, by)
    return ""


@_form("/notes")
def add_note(site: str, by: str) -> str:
    form = flask.request.form
    try:
        days = date.fromisoformat(form.get("first", "")), date.fromisoformat(form.get("last") or form["first"])
    except ValueError:
        raise InputError("a day of the note is no date; write it as 2025-03-01") from None
    note = notes.add_note(asking.source(), site, days, form.get("kind", ""), form.get("text", ""), by)
    return f"The note is on the timeline, at {dates(note.period)}."


@_form("/notes/withdraw")
def withdraw_note(site: str, by: str) -> str:
    notes.withdraw_note(asking.source(), site, flask.request.form.get("id", ""), by)
    return "The note is withdrawn."


def _check_rebaseline(site: str, unload: bool) -> None:
    bridge = asking.bridge(site)
    if bridge.open_alarms:
        raise InputError("an alarm is waiting; acknowledge it first, with what the inspection found")
    if bridge.state == "alarm" and not unload:
        raise InputError("nothing is learned while the present model is in alarm; if the bridge is sound, unload it")


def _why() -> str:
    if not 0 < len(note := flask.request.form.get("note", "").strip()) <= notes.MOST_LETTERS:
        raise InputError(f"say why, in up to {notes.MOST_LETTERS} characters; it goes on record")
    return note
