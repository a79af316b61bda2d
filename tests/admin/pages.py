"""Reading and submitting the admin's pages as a browser without JavaScript would."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from django.contrib.admin.models import LogEntry

NAME = re.compile(r'<span class="jg-name">(.*?)</span>')

GROUPS = "/admin/django_jobgroups/jobgroup/"
JOBS = "/admin/django_jobgroups/jobrecord/"
CONTROLS = "/admin/django_jobgroups/pause/"
HISTORY = "/admin/django_jobgroups/jobattempt/"
SCHEDULES = "/admin/django_jobgroups/schedule/"
OVERVIEW = "/admin/django_jobgroups/worker/"


def url_of(obj, page="change"):
    return f"/admin/django_jobgroups/{obj._meta.model_name}/{obj.pk}/{page}/"


def history():
    entries = LogEntry.objects.order_by("pk")
    return list(entries.values_list("object_id", "change_message"))


@dataclass
class Form:
    hidden: dict = field(default_factory=dict)
    actions: list = field(default_factory=list)


class Page(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        assert response.status_code == 200
        self.client, self.response = client, response
        self.url = response.wsgi_request.get_full_path()
        self.html = response.content.decode()
        self.forms, self.rows, self.links, self.elements, self._text = [], [], [], [], []
        self.feed(NAME.sub(r"\1", self.html.replace("<wbr>", "")))  # These put no space in.
        self.text = " ".join(" ".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        if tag == "form":
            self.forms.append(Form())
        elif tag == "a":
            self.links.append(attributes["href"])
        elif tag == "button" and attributes.get("name") == "action":
            self.forms[-1].actions.append(attributes["value"])
        elif tag == "input" and attributes["type"] == "hidden":
            self.forms[-1].hidden.setdefault(attributes["name"], []).append(
                attributes.get("value", "")
            )
        elif tag == "input" and attributes.get("name") == "_selected_action":
            self.rows.append(int(attributes["value"]))

    def handle_data(self, data):
        self._text.append(data)

    @property
    def buttons(self):
        return next((form.actions for form in self.forms if form.actions), [])

    def press(self, action, error_type=None):
        form = next(
            form
            for form in self.forms
            if action in form.actions and form.hidden.get("error_type", [None]) == [error_type]
        )
        return self._post(form, action=action)

    def run(self, action, *ticked):
        """Tick rows of a list, choose an action and press Go."""
        ids = [obj.pk for obj in ticked]
        return self._post(self.forms[-1], action=action, index=0, _selected_action=ids)

    def confirm(self, **typed):
        [form] = [form for form in self.forms if "post" in form.hidden]
        return self._post(form, **typed)

    def _post(self, form, **data):
        return Page(self.client, self.client.post(self.url, {**form.hidden, **data}, follow=True))
