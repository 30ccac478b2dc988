"""Where a browser is sent after signing in."""

import pytest

from wardcast.records.times import NEVER
from wardcast.service.auth.callers import AccessScope, Caller
from wardcast.serving.pages.sign_in import choose_landing_page


def caller_with(scope, patient=None):
    return Caller("user", frozenset({scope}), NEVER, patient)


def test_a_user_lands_on_the_page_that_they_asked_for():
    assert choose_landing_page(caller_with(AccessScope.READ), "/pages/model?model=icu") == "/pages/model?model=icu"


@pytest.mark.parametrize("next_path", ["//elsewhere.example", "https://elsewhere.example", "/\\elsewhere", "/a\nb", ""])
def test_a_link_cannot_send_a_user_to_another_site(next_path):
    assert choose_landing_page(caller_with(AccessScope.READ), next_path) == "/"


def test_a_user_who_may_not_see_the_ward_lands_on_a_page_that_they_may_see():
    assert choose_landing_page(caller_with(AccessScope.ADMIN), "/") == "/pages/model"
    assert choose_landing_page(caller_with(AccessScope.ONE_PATIENT, "a/b"), "/") == "/pages/patient/a%2Fb"
