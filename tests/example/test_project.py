"""The example has its own settings, so its own tests run in their own process."""

import re


def test_its_tests_pass_under_pytest(example):
    assert " passed" in example.run("-m", "pytest", "example_project", "-p", "no:cacheprovider")


def test_its_test_cases_pass_under_djangos_runner(example):
    assert re.search(r"Ran [1-9]\d* tests", example.manage("test", "example_project"))


def test_its_migrations_match_its_models(example):
    assert "No changes detected" in example.manage("makemigrations", "--check", "--dry-run")


def test_importing_its_settings_creates_no_cluster(example):
    example.run("-m", "django", "check", "--settings=example_project.settings", "--fail-level=INFO")

    assert list(example.directory.iterdir()) == []
