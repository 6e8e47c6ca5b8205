"""A channel's notices are in its language, whichever is active when they are made."""

import pytest
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import translation

from agentops.accounts.callers import THE_SERVER
from agentops.guards import breakers, change_requests, kill_switch
from agentops.notify import announcements, channels, transports
from agentops.notify.models import Channel, Notice
from audit.models import Event
from tests.driving import Desk, pending, run, start
from tests.notify.receivers import bodies, text, webhook
from tests.pages import open_page


def test_an_email_arrives_whole_in_chinese(cast, smtp, clock):
    channels.add(THE_SERVER, "desk", smtp.url, language="zh")
    desk = Desk()
    tasks = [run(start(desk.pay, to=to)) for to in ("north", "北京货运")]
    clock(6)
    kill_switch.trip(cast.operator, "演练 drill")
    clock()
    call_command("notify", "test", "desk")
    digest, halt, test = smtp.mails
    assert digest["Subject"] == "AgentOps：2 条新动态"
    assert "请批准或拒绝：Pay 90 USD to 北京货运" in text(digest)
    assert f"/approvals/{pending(tasks[0]).pk}/" in text(digest)
    assert halt["Subject"] == "AgentOps：已紧急停止"
    assert "operator 执行了紧急停止：演练 drill" in text(halt)
    assert test["Subject"] == "AgentOps：通知渠道测试"
    assert "此通知渠道工作正常。" in text(test)


@pytest.mark.parametrize("active", ["en", "zh-hans"])
def test_only_a_webhooks_text_follows_its_language(cast, http, clock, active):
    Desk()
    webhook(http, "english")
    webhook(http, "chinese", language="zh-hans")
    with translation.override(active):
        breakers.trip(cast.operator, "tool", "transfer", "Stuck")
        clock()
    first, second = bodies(http)
    assert {first["data"].pop("text"), second["data"].pop("text")} == {
        "The breaker of the tool transfer opened. Tripped by operator: Stuck",
        "工具 transfer 的熔断器已熔断。由 operator 手动熔断：Stuck",
    }
    assert first == second


def test_a_change_request_is_named_in_chinese(cast, http, clock):
    webhook(http, language="zh-hans")
    change_requests.propose_policy(cast.operator, "{}", "fewer rules")
    clock()
    assert bodies(http)[0]["data"]["text"] == "需要另一名运维人员批准：替换第 0 版策略"


def test_a_change_of_language_keeps_the_secret_and_the_waiting_notices(cast, http, clock, capsys):
    secret = webhook(http).secret
    http.statuses.append(500)
    kill_switch.trip(cast.operator, "drill")
    clock()
    for _ in range(2):
        call_command("notify", "change", "hook", "--language", "zh_CN")
    client = Client(headers={"Accept-Language": "zh-CN"})
    client.force_login(cast.operator.user)
    page = open_page(client, "/controls/notifications/")
    assert "Webhook（127.0.0.1） 审批请求、催办提醒" in page.words()
    assert "简体中文" in page.words()
    assert "执行了紧急停止：drill 重试中 对方返回了 500。" in page.words("#notices")

    clock(7)
    assert bodies(http)[1]["data"]["text"] == "operator 执行了紧急停止：drill"
    assert Channel.objects.get().secret == secret
    change = Event.objects.get(action="channel.changed")
    assert change.body == {"channel": "hook", "language": "zh-hans"}
    call_command("notify", "list")
    assert capsys.readouterr().out.endswith("; language zh-hans\n")


def test_the_usual_spellings_of_a_language(db, smtp):
    spellings = ["zh", "zh-CN", "zh_Hans", "ZH-hans-CN", "zh_CN.UTF-8", "简体中文"]
    for number, spelling in enumerate(spellings):
        call_command("notify", "add", f"desk{number}", smtp.url, "--language", spelling)
    added = Event.objects.filter(action="channel.added")
    assert {event.body["language"] for event in added} == {"zh-hans"}
    assert channels.set_language(THE_SERVER, "desk0", "en-GB").language == "en"
    for spelling in ("zh-TW", "zh-Hant", "fr", ""):
        with pytest.raises(CommandError, match=r"one of: en \(English\), zh-hans \(简体中文\)"):
            call_command("notify", "add", "other", smtp.url, "--language", spelling)


def test_a_notice_from_the_release_goes_out_as_it_is():
    with translation.override("zh-hans"):
        assert Notice(text="Stuck: a").translated_text == "Stuck: a"


def test_every_announced_action_has_a_subject_line():
    assert announcements.ANNOUNCED_ACTIONS.difference(transports.TITLES) == set()


def test_a_mention_straight_after_chinese_is_defused():
    assert transports._without_markup("请@all 联系 a@b.example") == "请@ all 联系 a@b.example"
