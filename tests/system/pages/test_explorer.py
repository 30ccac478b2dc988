"""The explorer of a model's networks."""

import re

from playwright.sync_api import expect

from tests.support.browser import assert_accessible, at_each_width, poll_now, visit
from tests.support.feeds import fhir
from tests.support.pipeline import MODELS


def test_it_shows_the_inputs_that_matter_in_clinical_words_and_finds_the_others(hospital, sign_in):
    page = sign_in(hospital)
    visit(page, "/pages/model?model=icu-sepsis")
    page.get_by_role("link", name="Explore").click()
    answer = page.locator("#answer")
    expect(answer).to_contain_text("Sepsis within 6 h: ")
    usual = answer.inner_text()
    for _ in at_each_width(page):
        expect(page.locator(".node")).to_have_count(8)
        assert page.evaluate("document.documentElement.scrollHeight") < 1800
        assert_accessible(page)

    page.get_by_role("button", name="Show all").click()
    expect(page.locator("[data-node=temperature]")).to_be_visible()
    assert not re.search(
        r"\d\.\.|\d\.\d{5}|[a-z]_[a-z]", " ".join(page.locator("#graph :is(h3, option)").all_text_contents())
    )

    page.get_by_label("Find an input").fill("lactate")
    expect(page.locator("[data-node=temperature]")).to_have_count(0)
    lactate = page.get_by_label("Value of Lactate", exact=True)
    start = lactate.input_value()
    lactate.select_option(index=lactate.locator("option").count() - 2)
    expect(answer).not_to_have_text(usual, use_inner_text=True)
    page.get_by_role("button", name=re.compile(r"Take back Lactate: above \d+ mmol")).click()
    expect(answer).to_have_text(usual, use_inner_text=True)
    expect(lactate).to_have_value(start)


def test_it_says_that_it_is_working_until_the_first_answer_comes(hospital, sign_in):
    page = sign_in(hospital)
    held_requests = []
    page.route("**/model/networks?*", lambda request: held_requests.append(request), times=1)
    with page.expect_request("**/model/networks?*"):
        page.goto("/pages/model/explore?model=icu-sepsis")
    answer = page.locator("#answer")
    expect(answer).to_contain_text("Working out the answer")
    expect(page.locator("#network-choice")).to_be_hidden()
    assert_accessible(page)

    held_requests[0].continue_()
    expect(answer).to_contain_text("Sepsis within 6 h: ")
    expect(answer).not_to_contain_text("Working out")
    expect(page.locator("#network-choice")).to_be_visible()


def test_its_answer_follows_a_new_version_and_keeps_what_was_given(own_hospital, sign_in, tmp_path):
    unguarded = tmp_path / "pulse.yaml"  # so that a few patients can move it
    unguarded.write_text((MODELS / "pulse.yaml").read_text().replace("hold: {", "hold: {worse_by: null, "))
    hospital = own_hospital(model=unguarded)
    page = sign_in(hospital)
    visit(page, "/pages/model/explore")
    pulse = page.locator(".node select").first
    pulse.select_option(index=pulse.locator("option").count() - 1)
    expect(page.locator("#given")).to_contain_text("Heart rate")
    answer = page.locator("#answer")
    expect(answer).to_contain_text("By version 1,")
    before = answer.locator(".figure").inner_text()

    patient_ids = [f"p{number}" for number in range(40)]
    stays = [event for who in patient_ids for event in fhir.admitted(2, who, {"heart_rate": 150})]
    hospital.send([*stays, *(fhir.sepsis(1.7, who=who) for who in patient_ids)])
    hospital.send(fhir.admitted(1, "later", start=7))  # which takes the clock past a revision
    poll_now(page)
    expect(answer).not_to_contain_text("By version 1,")
    expect(answer.locator(".figure")).not_to_have_text(before)
    expect(page.locator("#given")).to_contain_text("Heart rate")
