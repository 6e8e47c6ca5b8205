"""The frame, the controls, people and the account pages, as a Chinese browser gets them."""

import re
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from unittest.mock import ANY
from urllib.parse import urlsplit

import allauth
import pytest
from babel.messages import pofile
from django.contrib.auth import password_validation
from django.contrib.staticfiles import finders
from django.db import connection, transaction
from django.db.migrations import RunSQL
from django.test import Client
from django.utils import translation

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import Delegation, User
from agentops.guards import breakers
from agentops.guards.models import Breaker
from agentops.health import alerts
from agentops.health.models import Alert
from agentops.sdk.errors import suggest
from agentops.site import file_transfers
from approvals import requests
from approvals.models import Approval
from audit import phrases
from audit.messages import to_json
from audit.models import Event
from audit.now import now
from tests.console.test_signing_in import PASSWORD, code, set_up_totp, sign_in
from tests.driving import Desk, advance, run, set_policy, start
from tests.get_browser import launched
from tests.installation import PROJECT
from tests.languages import catalogue
from tests.pages import Page, open_page

CHINESE = {"Accept-Language": "zh-CN"}
FULL_WIDTH = {ord(str(digit)): 0xFF10 + digit for digit in range(10)}


def in_chinese(who):
    client = Client(headers=CHINESE)
    client.force_login(who.user)
    return client


def test_the_overview_with_its_figures(cast):
    run(start(Desk().pay))
    page = open_page(in_chinese(cast.maker), "/")
    assert page.html.html["lang"] == "zh-hans"
    assert "紧急停止所有智能体" in page.words("header")
    assert "任务成功率 目标 > 95% 暂无数据" in page.words("#task_success")
    assert "目标 < 30 秒" in page.words("#mean_recovery")
    assert "没有正在运行的工作进程" in page.words("#missing-parts")


def test_a_halt_keeps_its_reason_as_it_was_typed(cast):
    page = open_page(in_chinese(cast.operator), "/controls/")
    refused = page.send(form="#trip", reason=" ")
    assert "未能紧急停止。请填写理由。" in refused.words()
    halted = page.send(form="#trip", reason="Stuck <b>")
    assert "已紧急停止，不会再发出新的调用。" in halted.words()
    banner = r"所有智能体已紧急停止 ，由 operator 于 \d+年\d+月\d+日 [\d:]+ 执行：Stuck <b> "
    assert re.match(banner, halted.words("#halt"))


def test_a_breaker_is_stored_alike_in_both_languages_and_shown_in_each(cast, web):
    Desk()
    stored = []
    for client in (web.operator, in_chinese(cast.operator)):
        page = open_page(client, "/controls/")
        page = page.send(form="#trip-breaker", breaker="tool transfer", reason="Why", action="trip")
        event = Event.objects.filter(action="breaker.opened").latest("pk")
        stored.append((to_json(Breaker.objects.get().reason), event.body))
    assert stored[0] == stored[1]
    assert event.body["reason"] == "Tripped by operator: Why"
    assert "工具 transfer 已熔断 由 operator 手动熔断：Why" in page.words("#breakers")
    assert "Tripped by operator: Why" in open_page(web.operator, "/controls/").words("#breakers")


def test_a_tools_error_stays_as_it_was_raised(cast):
    desk = Desk()
    set_policy("breakers: {failures: 1}")
    task = start(desk.pay)
    error = "Transient: The bank is away"
    breakers._count_result("tool", "transfer", task, breakers.Health.FAILS, error)
    page = open_page(in_chinese(cast.operator), "/controls/")
    assert "连续 1 次尝试失败，最近一次的错误：The bank is away" in page.words("#breakers")


def test_an_alert_is_translated_and_one_from_the_release_is_shown_as_it_is(cast):
    start(Desk().pay)
    advance(150)
    with translation.override("zh-hans"):
        alerts.watch()
    Alert.objects.create(kind="old", priority="P2", text="Low.", path="/")
    shown = open_page(in_chinese(cast.operator), "/controls/alerts/").words()
    assert "有工作已到期 2.5 分钟，但还没有工作进程接手。" in shown
    assert "P2 Low." in shown
    summary = Event.objects.get(action="alert.opened").body["summary"]
    assert summary == "Work has been due for 2.5 min, and no worker has taken it."


def test_the_migrations_keep_the_sentences_that_the_release_stored(db):
    sentence = 'Tripped by ana: "北京"\n\\ {x}'
    Breaker.objects.create(scope="tool", name="transfer", cause="hand")
    Alert.objects.create(kind="old", priority="P2", text="", path="/")
    with connection.cursor() as cursor:
        cursor.execute("UPDATE guards_breaker SET reason = %s", [sentence])
        cursor.execute("UPDATE health_alert SET text = %s", [sentence])
        for name in ("guards.migrations.0005_breaker", "health.migrations.0005_alert"):
            for operation in import_module(f"agentops.{name}_messages").Migration.operations:
                if isinstance(operation, RunSQL):
                    cursor.execute(operation.sql)
    assert Breaker.objects.values_list("reason", "last_error").get() == (sentence, "")
    assert Alert.objects.get().text == sentence


def test_the_policy_with_its_warnings_and_terms(cast):
    Desk()
    set_policy(
        "rules: [{name: Big, match: {tool: transfr}, then: review, risk: high, timeout: 2h}]\n"
        "limits: [{name: Daily, tool: transfer, amount: [5 USD, 4 EUR], per: day}]"
    )
    page = open_page(in_chinese(cast.operator), "/controls/policy/")
    assert "第 1 行：没有名为 'transfr' 的工具。你是指 'transfer' 吗？" in page.words()
    assert "复核 高风险；限 2 小时内审批" in page.words("#rules")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rule: []", "第 1 行：`rule`：未知的键。你是指 'rules' 吗？"),
        ("limits: [{name: a, calls: many, per: day}]", "第 1 行：`calls`：应为整数。"),
        ("limits: [{name: a, calls: 1, per: soon}]", "第 1 行：`per`：时长请写成 90s、5m、24h"),
        ("min_confidence: 2", "第 1 行：`min_confidence`：不能大于 1。"),
        ("rules: [", "无法读取这份策略的 YAML：Line 2: this is not YAML"),
    ],
)
def test_a_mistake_in_a_policy_is_explained(cast, source, cause):
    editor = open_page(in_chinese(cast.operator), "/controls/policy/edit/")
    assert cause in editor.send(source=source, action="preview").words()


def test_a_proposal_is_stored_alike_in_both_languages(cast, web):
    run(start(Desk().pay))
    source = "rules: [{name: a, match: {tool: [transfer, nothing]}, then: deny}]"
    stored = []
    for client in (web.operator, in_chinese(cast.operator)):
        editor = open_page(client, "/controls/policy/edit/")
        preview = editor.send(source=source, reason="Why", action="preview")
        preview.send(action="propose")
        proposal = Approval.objects.get(kind="change", status="pending")
        stored.append((proposal.summary, proposal.subject, proposal.context))
        with transaction.atomic():
            requests.withdraw(proposal.pk, "So that the next one is no repeat.")
    assert stored[0] == stored[1]
    assert "最近 1 次调用中，有 1 次的判定会不同" in preview.words()
    assert preview.words("#differences tbody").endswith("复核 禁止")


def test_a_refusal_names_the_roles(cast):
    page = open_page(in_chinese(cast.reviewer), "/people/")
    assert "没有权限 管理用户和令牌需要以下角色之一：管理员。" in page.words()


def test_an_upload_that_never_reaches_django_is_refused_in_the_browsers_language():
    headers = [
        (b"accept-language", b"zh-CN"),
        (b"content-type", b"multipart/form-data; boundary=a"),
    ]
    scope = {"method": "POST", "path": "/tasks/new/", "headers": headers}
    assert 'lang="zh-hans"' in file_transfers.too_large(scope).text


def test_a_suggestion_reads_as_the_sdks_does():
    for name, known in [("pya", ["pay"]), ("x", ["b", "a"]), ("x", [])]:
        assert phrases.suggestion(name, known) == suggest(name, known)


def test_a_chosen_language_beats_the_browser_and_is_confirmed_in_it(cast, web):
    assert not cast.auditor.user.has_usable_password()
    tabs = open_page(web.auditor, "/account/2fa/")
    page = open_page(web.auditor, tabs.link(".tabs a:last-child")).send(language="zh-hans")
    assert "语言设置已保存。" in page.words()
    assert page.values() == {"language": "zh-hans", "csrfmiddlewaretoken": ANY}
    assert open_page(web.auditor, "/").words("h1") == "概览"
    assert "Your language is saved." in page.send(language="").words()

    page = open_page(in_chinese(cast.auditor), "/account/language/").send(language="en")
    assert "Your language is saved." in page.words()
    assert page.send(language="fr").status == 422
    assert User.objects.get(username="auditor").language == "en"


def test_the_language_can_be_chosen_before_a_required_second_factor(db, client, settings):
    settings.AGENTOPS_REQUIRE_TOTP = True
    users.add(THE_SERVER, "reviewer", ["reviewer"], password=PASSWORD)
    sign_in(client)
    page = open_page(client, "/account/language/").send(language="zh-hans")
    assert "语言设置已保存。" in page.words()
    assert not page.has("header")


def test_a_deputys_days_may_be_typed_in_chinese(cast):
    day = now().date() + timedelta(days=5)
    page = open_page(in_chinese(cast.reviewer), "/account/deputy/")
    unclear = page.send(deputy="second_reviewer", last_day="3月5日")
    assert unclear.status == 422
    assert "未做任何更改。" in unclear.words()
    typed = f"{day.year}年{day.month}月{day.day}日".translate(FULL_WIDTH)
    named = page.send(deputy="second_reviewer", last_day=typed)
    assert "已指定 second_reviewer 为 reviewer 的代理人。" in named.words()
    assert Delegation.objects.get().ends_at.date() == day + timedelta(days=1)


def test_people_take_chinese_commas_and_digits(cast):
    people = open_page(in_chinese(cast.maker), "/people/")
    weak = people.send(name="li.na", roles="reviewer", password="li.na")
    assert "密码太短，至少需要 8 个字符。" in weak.words()
    assert "密码与用户名太相似。" in weak.words()
    person = people.send(name="li.na", roles="reviewer", groups="财务，finance、ops")
    assert User.objects.get(username="li.na").groups == ["finance", "ops", "财务"]
    made = person.send(form="form.filters", days="30".translate(FULL_WIDTH), action="token")
    assert "令牌只显示这一次。" in made.words()


def test_a_code_in_full_width_digits_works_and_only_once(db, client):
    users.add(THE_SERVER, "reviewer", ["reviewer"], password=PASSWORD)
    sign_in(client)
    typed = code(set_up_totp(client), ahead=1)["code"]

    def enter(digits):
        later = Client(headers=CHINESE)
        page = open_page(later, sign_in(later).url)
        assert "你的账号已启用双重验证。" in page.words()
        return page.send(code=digits)

    assert enter(typed.translate(FULL_WIDTH)).words("h1") == "概览"
    assert "验证码不正确。" in enter(typed).words()


def test_a_wrong_password_is_refused_in_chinese(db):
    client = Client(headers=CHINESE)
    assert "用户名或密码不正确" in Page(client, sign_in(client)).words()


def test_the_libraries_still_use_the_texts_that_we_translate_anew():
    package = Path(allauth.__file__).parent
    with (package / "locale/zh_Hans/LC_MESSAGES/django.po").open("rb") as file:
        of_allauth = pofile.read_po(file)
    of_django = Path(password_validation.__file__).read_text()
    ours = catalogue._texts_in(PROJECT / "agentops/accounts/library_texts.py")
    texts = [text if isinstance(text, str) else text[0] for text, _, _ in ours]
    assert texts
    assert [text for text in texts if text not in of_allauth and text not in of_django] == []


def test_the_scripts_speak_chinese_and_leave_an_input_method_alone(cast):
    run(start(Desk().pay))
    html = in_chinese(cast.maker).get("/tasks/").text

    def serve(route):
        path = urlsplit(route.request.url).path
        if path.startswith("/static/"):
            return route.fulfill(path=finders.find(path.removeprefix("/static/")))
        return route.fulfill(body=html, content_type="text/html")

    with launched() as browser:
        page = browser.new_page()
        page.route("**/*", serve)
        page.route_web_socket("**/live/", lambda socket: None)
        page.goto("http://localhost/tasks/")
        page.check("#select-all")
        assert page.inner_text("#selected") == "已选 1 项，自动更新已暂停。"

        for composing in ({"isComposing": True}, {"keyCode": 229}):
            page.dispatch_event("main", "keydown", {"key": "?"} | composing)
            assert page.is_hidden("#keys")
        page.click("header .stop")
        page.fill("#trip [name=reason]", "yan lian")
        page.evaluate("addEventListener('submit', (event) => { event.preventDefault(); sent++ })")
        page.evaluate("sent = 0")
        shortcut = {"key": "Enter", "ctrlKey": True}
        page.dispatch_event("#trip [name=reason]", "keydown", shortcut | {"isComposing": True})
        assert page.evaluate("sent") == 0
        page.dispatch_event("#trip [name=reason]", "keydown", shortcut)
        assert page.evaluate("sent") == 1
