# For one installation, all of whose replicas are scraped as the job `pinmerge`.
groups:
  - name: pinmerge
    rules:
      - alert: PinmergeDown
        expr: absent(up{job="pinmerge"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No pinmerge process answers, so nothing merges.

      - alert: PinmergeNotWorking
        expr: max(pinmerge_in_charge * pinmerge_store_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica is in charge with a working database, so nothing merges.

      - alert: PinmergeGitLabFailing
        expr: |
          sum(rate(pinmerge_gitlab_calls_total{status=~"401|429|5..|none"}[5m]))
            / sum(rate(pinmerge_gitlab_calls_total[5m])) > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Most calls to GitLab fail. If their status is 401, replace the token.

      # Set it above your slowest pipeline plus your longest plan, and below the policy's timeout.
      - alert: PinmergeGateStuck
        expr: max(pinmerge_oldest_pending_age_seconds{kind="request"}) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A request has waited for {{ $value | humanizeDuration }}. The page says why.

      - alert: PinmergeSweepStale
        expr: time() - max(pinmerge_last_sweep_timestamp_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A project's sweeps do not finish, so a command whose webhook is lost goes unseen.

      # A request is a comment, and a comment sends a webhook, so a quiet night does not count.
      # Leave this one out if you run without webhooks.
      - alert: PinmergeWebhooksStale
        expr: |
          time() - (max(pinmerge_last_webhook_timestamp_seconds) or vector(0))
            > max(pinmerge_oldest_pending_age_seconds{kind="request"} > 0) + 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A request waits, and no webhook has come since it was made. Run pinmerge doctor.
