import re
from itertools import takewhile
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from tests.localdb.processes import wait_until

CATALOG = 'sku,name,brand,related_skus\nA,Café table,Elm,B C\nB,"Lamp, green",,A\nC,Bed,Elm,\n'


class Browser:
    def __init__(self):
        self.opener = build_opener(HTTPCookieProcessor, ProxyHandler({}))

    def get(self, url, body=None):
        with self.opener.open(url, body) as response:
            return response.read().decode()

    def submit(self, url, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.get(url))[1]
        return self.get(url, urlencode({**fields, "csrfmiddlewaretoken": token}).encode())


def read_invitation(demo):
    invitation = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
    return dict(re.findall(r"^  (\w+): +(\S+)$", invitation, re.MULTILINE))


def test_the_demo_imports_its_generated_catalog(example):
    output = example.manage("demo")

    assert re.search(r"Products .* 50/50 .*\nLinks .* 50/50 .*\nNotification .* 1/1 ", output)
    assert output.endswith("In the database: 10,000 products and 30,000 links.\n")


def test_a_file_gives_the_same_catalog_twice_and_a_bad_one_changes_nothing(example, tmp_path):
    file = tmp_path / "office.csv"
    file.write_text(CATALOG, encoding="utf-8")
    assert example.manage("demo", file).endswith(" 3 products and 3 links.\n")

    file.write_text(CATALOG + "D,Sofa,Elm,A\nE,Stool,Elm,F\n", encoding="utf-8")
    assert example.manage("demo", file, status=1) == (
        "CommandError: Line 6: the related SKU 'F' is not in the file.\n"
    )

    file.write_text(CATALOG, encoding="utf-8")
    assert example.manage("demo", file).endswith(" 3 products and 3 links.\n")


def test_the_admin_demo_runs_its_import_once_it_is_unblocked(example, tmp_path):
    file = tmp_path / "office.csv"
    file.write_text(CATALOG, encoding="utf-8")

    with example.start("manage.py", "demo", "--admin", file) as demo:
        shown = read_invitation(demo)
        assert shown["Admin"].startswith("http://127.0.0.1:")
        browser = Browser()
        page = browser.submit(
            shown["Imports"] + "login/", username=shown["Username"], password=shown["Password"]
        )
        assert ("0 of 3 jobs" in page, "waiting, queued" in page) == (True, True)
        assert "progress" in browser.get(shown["Imports"] + "static/catalog/catalog.css")

        groups = re.findall(r'name="_selected_action" value="(\d+)"', browser.get(shown["Admin"]))
        browser.submit(shown["Admin"], action="unblock", _selected_action=min(groups, key=int))

        wait_until(lambda: "3 products and 3 links" in browser.get(shown["Imports"]))
    assert demo.returncode == 0


def test_commands_in_two_terminals_share_the_database(example, tmp_path):
    file = tmp_path / "office.csv"
    file.write_text(CATALOG, encoding="utf-8")
    count = "print(ProductLink.of_all_tenants.count())"
    example.manage("migrate")

    with example.start("manage.py", "jobworker") as worker:
        example.manage("import_catalog", "Acme", file)
        wait_until(lambda: example.manage("shell", "--verbosity=0", "-c", count) == "3\n")
    assert worker.returncode == 0
