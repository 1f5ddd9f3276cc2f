import random
from datetime import UTC, datetime, timedelta

import pytest

from waits.conditions.cluster_rules.cron import Schedule


def at(text):
    """`MM-DD [HH:MM]` in 2026, unless a year is given."""
    return datetime.fromisoformat(text if text[4] == "-" else f"2026-{text}").replace(tzinfo=UTC)


def runs(schedule, after, number=3):
    return [after := schedule.next_after(after) for _ in range(number)]


@pytest.mark.parametrize(
    ("zone", "text", "after", "expected"),
    [
        ("America/New_York", "30 2 * * *", "03-07 08:00", "03-09 06:30,03-10 06:30,03-11 06:30"),
        ("America/Santiago", "0 0 * * *", "09-05 05:00", "09-07 03:00,09-08 03:00,09-09 03:00"),
        ("America/New_York", "30 1 * * *", "11-01 00:00", "11-01 05:30,11-01 06:30,11-02 06:30"),
        ("Europe/Paris", "30 2 * * *", "10-24 12:00", "10-25 00:30,10-25 01:30,10-26 01:30"),
        ("Europe/Paris", "*/20 * * * *", "10-25 00:30", "10-25 00:40,10-25 01:00,10-25 01:20"),
    ],
)
def test_a_skipped_time_never_fires_and_a_repeated_one_fires_twice(zone, text, after, expected):
    assert runs(Schedule.parse(text, zone), at(after)) == list(map(at, expected.split(",")))


@pytest.mark.parametrize(
    ("text", "after", "expected"),
    [
        ("0 0 13 * 5", "01-03", "01-09,01-13,01-16"),
        ("0 0 */2 * 1", "01-09", "01-11,01-12,01-13"),
        ("0 0 1-31 * 1", "01-09", "01-10,01-11,01-12"),
        ("0 0 13 * 0-6", "01-09", "01-10,01-11,01-12"),
        ("0 0 30 2 1", "01-09", "02-02,02-09,02-16"),
        ("0 0 */1 * 1", "01-09", "01-12,01-19,01-26"),
        ("0 0 ? * 1", "01-09", "01-12,01-19,01-26"),
        ("0 0 5,* * 1", "01-09", "01-12,01-19,01-26"),
        ("0 0 29 2 *", "01-01", "2028-02-29,2032-02-29,2036-02-29"),
        ("0 0 1 JAN,Jul ?", "01-09", "07-01,2027-01-01,2027-07-01"),
        ("0 0 1 dec/2 *", "01-09", "12-01,2027-12-01,2028-12-01"),
        ("0 0 * * sat/2", "01-09", "01-10,01-17,01-24"),
        ("0 0 * * sun-0", "01-09", "01-11,01-18,01-25"),
        ("5/15 * * * *", "01-09 00:30", "01-09 00:35,01-09 00:50,01-09 01:05"),
        ("*/90 * * * *", "01-09", "01-09 01:00,01-09 02:00,01-09 03:00"),
        (" 1,,2  ? * * * ", "01-09", "01-09 00:01,01-09 00:02,01-09 01:01"),
        ("*-5 * * * *", "01-09 00:05", "01-09 00:06,01-09 00:07,01-09 00:08"),
        ("@yearly", "01-09", "2027-01-01,2028-01-01,2029-01-01"),
        ("@annually", "01-09", "2027-01-01,2028-01-01,2029-01-01"),
        ("@monthly", "01-09", "02-01,03-01,04-01"),
        ("@weekly", "01-09", "01-11,01-18,01-25"),
        ("@daily", "01-09", "01-10,01-11,01-12"),
        ("@midnight", "01-09", "01-10,01-11,01-12"),
        ("@hourly", "01-09", "01-09 01:00,01-09 02:00,01-09 03:00"),
        ("@every 1h30m", "01-09 00:07", "01-09 01:37,01-09 03:07,01-09 04:37"),
        ("@every 200ms", "01-09", "01-09 00:00:01,01-09 00:00:02,01-09 00:00:03"),
        ("TZ=Asia/Tokyo 0 8 * * *", "01-09", "01-09 23:00,01-10 23:00,01-11 23:00"),
        ("CRON_TZ=Asia/Tokyo @daily", "01-09", "01-09 15:00,01-10 15:00,01-11 15:00"),
    ],
)
def test_the_next_three_runs(text, after, expected):
    assert runs(Schedule.parse(text, "UTC"), at(after)) == list(map(at, expected.split(",")))


@pytest.mark.parametrize("text", ["0 0 30 2 *", "0 0 31 2,4 *"])
def test_a_date_that_does_not_exist_never_comes(text):
    assert Schedule.parse(text, None).next_after(at("01-01")) is None


@pytest.mark.parametrize(
    "text",
    [
        *(f"0 0 * * {day}" for day in ("7", "sunday", "fri-mon", "5#2")),
        *("0 0 L * *", "0 0 3W * *", "H * * * *", "*/0 * * * *", ", * * * *"),
        *("0 0 0 * * *", "@reboot", "@HOURLY", "", "TZ=Nowhere/Land @daily"),
    ],
)
def test_what_kubernetes_would_refuse_is_not_understood(text):
    assert Schedule.parse(text, None) is None


def test_any_choice_of_days_agrees_with_a_walk_through_the_calendar():
    chance = random.Random(1)

    def field(low, high):
        first, last = sorted(chance.choices(range(low, high + 1), k=2))
        step = chance.randint(2, 9)
        forms = {
            "*": range(low, high + 1),
            f"*/{step}": range(low, high + 1, step),
            f"{first}/{step}": range(first, high + 1, step),
            f"{first}-{last}/{step}": range(first, last + 1, step),
            f"{low}-{high}": range(low, high + 1),
            f"{last},{first}": (first, last),
        }
        return chance.choice(list(forms.items()))

    for _ in range(300):
        (day, days), (month, months), (weekday, weekdays) = field(1, 31), field(1, 12), field(0, 6)
        match = all if "*" in (day, weekday) else any
        start = at("01-01") + timedelta(days=chance.randrange(365))
        dates = (start + timedelta(days=ahead) for ahead in range(1, 5 * 365))
        matching = (
            date
            for date in dates
            if date.month in months and match([date.day in days, date.isoweekday() % 7 in weekdays])
        )
        text = f"0 0 {day} {month} {weekday}"
        assert Schedule.parse(text, "UTC").next_after(start) == next(matching, None), text
