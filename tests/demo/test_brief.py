from datetime import UTC, datetime, timedelta

from audit.now import now


def test_it_is_delivered_when_the_weather_is_down(engine, demo):
    demo.make("weather", "down")
    task = engine.run(demo.brief.daily_brief)
    engine.advance(60)
    assert "no forecast" in task.result
    assert ("503" in task.degraded[0], len(demo.outbox())) == (True, 1)


def test_a_recent_forecast_stands_in(engine, demo):
    forecast = engine.run(demo.brief.daily_brief).result.partition(" Today")[0]
    engine.advance(timedelta(hours=2))
    demo.make("weather", "down")
    task = engine.run(demo.brief.daily_brief)
    engine.advance(60)
    assert task.result.startswith(forecast)
    assert "2 h" in task.degraded[0]


def test_it_comes_each_morning(engine, demo):
    # Far from a slot, and from a day that has 23 or 25 hours.
    engine.advance(datetime(now().year + 1, 6, 1, 12, tzinfo=UTC) - now())
    engine.advance(timedelta(days=3), schedules=True)
    assert len(demo.outbox()) == 3
