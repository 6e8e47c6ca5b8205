"""A daily brief that is delivered even when the weather service is down."""

from dataclasses import dataclass
from datetime import date, timedelta

from agentops import Retry, Run, Transient, current_step, tool, workflow
from agentops.demo import mail, troubles


@dataclass(frozen=True)
class Forecast:
    celsius: int
    is_wet: bool

    def __str__(self) -> str:
        return f"{self.celsius} °C and {'wet' if self.is_wet else 'dry'}"


@tool(
    effect="read",
    retry=Retry(attempts=3, delay=0.5),
    last_good=timedelta(hours=6),
    summary="Get the weather in {city}",
)
def get_weather(city: str) -> Forecast:
    if troubles.refuses("weather", current_step().attempt):
        raise Transient("the weather service answered 503")
    # Made up from the name, so that each city keeps its weather.
    number = sum(city.encode())
    return Forecast(celsius=number % 30, is_wet=number % 3 == 0)


@tool(effect="read", summary="Read the calendar for {day}")
def read_calendar(day: date) -> list[str]:
    return ["09:30 supplier call", "14:00 payment run"] if day.weekday() < 5 else []


@tool(effect="read", summary="Choose an outfit")
def choose_outfit(forecast: Forecast) -> str:
    top = "a coat" if forecast.celsius < 12 else "a jumper" if forecast.celsius < 20 else "a shirt"
    return f"{top} and an umbrella" if forecast.is_wet else top


# Internal, because it goes only to the person who set the brief up.
@tool(effect="idempotent", category="internal", summary="Send the brief: {text}")
def notify(text: str) -> None:
    mail.deliver("me@desk.example", text)


@workflow(summary="Send the daily brief for {city}", schedule="0 7 * * *", timezone="Europe/Lisbon")
def daily_brief(run: Run, city: str = "Lisbon") -> str:
    """Send the weather, the calendar and what to wear. Try it with the weather down.

    Args:
        city: City
    """
    lines = ["There is no forecast today, so dress in layers."]
    with run.optional("get the weather"):
        forecast = get_weather(city)
        lines = [f"{city} is {forecast}. Wear {choose_outfit(forecast)}."]
    with run.optional("read the calendar"):
        lines.append(f"Today: {', '.join(read_calendar(run.now().date())) or 'nothing'}.")
    text = " ".join(lines)
    notify(text)
    return text
