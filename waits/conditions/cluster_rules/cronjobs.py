"""Whether a CronJob's next run can still start in time, and which Job that run is."""

from datetime import datetime, timedelta

from waits.conditions.cluster_rules.cron import Schedule
from waits.conditions.cluster_rules.tracking import watched
from waits.core.times import iso
from waits.core.verdict import Pending, Verdict, not_in_time
from waits.sources.kubernetes.objects import Object

RUN_DUE = watched("run_due", "A run is due, and has not started.")


def is_scheduled_run(job: Object, cronjob: Object) -> bool:
    # A Job that is made by hand has the same owner, and even moves `lastSuccessfulTime`.
    made = job.get("metadata.annotations", {}).get("cronjob.kubernetes.io/instantiate")
    return job.controller.get("uid") == cronjob.uid and made != "manual"


def judge_schedule(cronjob: Object, now: datetime, left: float) -> Pending | Verdict:
    if cronjob.get("spec.suspend"):
        return not_in_time("suspended", f"cronjob/{cronjob.name} is suspended; resume it.")
    unsure = watched("next_run", "The next run has not started.")
    schedule = Schedule.parse(cronjob.get("spec.schedule", ""), cronjob.get("spec.timeZone"))
    last = cronjob.time("status.lastScheduleTime")
    since = last or cronjob.time("metadata.creationTimestamp") or now
    if schedule is None or (last and schedule.zone is None and not schedule.fires_at(last)):
        return unsure
    if (patience := cronjob.get("spec.startingDeadlineSeconds")) is not None:
        if isinstance(schedule.fields, timedelta):
            return unsure  # the controller then counts from a time that slides
        since = max(since, now - timedelta(seconds=patience))
    # A tick that was missed, or held back by `Forbid`, starts as soon as it can.
    tick = schedule.next_after(since)
    if tick is None:
        return not_in_time("never_scheduled", "The schedule never fires; correct it.")
    if tick <= now:
        return RUN_DUE
    when = iso(tick) + ("" if schedule.zone else " (if the cluster runs on UTC)")
    if (tick - now).total_seconds() > left:
        message = f"The next run is at {when}, which is past the deadline."
        return not_in_time("next_run", message, not_before=iso(tick))
    return watched("next_run", f"The next run is at {when}.", {"not_before": iso(tick)})
