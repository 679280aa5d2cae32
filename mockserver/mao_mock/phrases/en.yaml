# English templates of `mao-mock generate`. <placeholders> come from `words` and from Faker.
locale: en_US
words:
  part: [checkout, billing, search, login, inventory, notification, export, onboarding, upload, pricing, shipping, dashboard]
  table: [orders, invoices, accounts, events, payments, shipments, audit_log, subscriptions]
  library: [httpx, SQLAlchemy, pydantic, Celery, React, Django, boto3, pandas]
  month: [January, March, April, June, July, September, October, November]
topics:
  - title: Fix the flaky <part> test
    history:
      - user: The <part> test fails about once in <n> runs on CI. Why?
        assistant: It sleeps for 200 ms and then expects the worker to be done. On a busy runner it is not. Wait for the job's status instead of the clock.
      - user: Make that change.
        assistant: "Done:\n\n```python\nwait_until(lambda: job.status == \"done\")\n```\n\nThe sleep is gone, and the test is faster too."
    todos: [Reproduce under load, Replace the sleep, Run it 200 times]
  - title: Slow query on <table>
    history:
      - user: Listing <table> for one customer takes <n> seconds.
        assistant: "The plan is a sequential scan. This index serves both the filter and the order:\n\n```sql\nCREATE INDEX CONCURRENTLY ON <table> (customer_id, created_at DESC);\n```"
      - user: Is it safe to run in production?
        assistant: Yes. `CONCURRENTLY` does not block writes. If it is interrupted, drop the invalid index and run it again.
    todos: [Read the query plan, Add the index, Check p95 tomorrow]
  - title: Upgrade <library> in the <part> service
    history:
      - user: What breaks if we move <part> to the latest <library>?
        assistant: We use two deprecated calls, in <n> places. Both have direct replacements, so this can be one pull request.
    todos: [List deprecated calls, Bump the pin, Run the suite]
  - title: "Review #<ticket>: <part> refactoring"
    history:
      - user: Review <person>'s pull request <ticket>.
        assistant: "Two things before merging:\n\n1. The retry loop swallows the last error.\n2. The write to `<table>` happens outside the transaction.\n\nThe rest reads well."
  - title: <month> report for <company>
    history:
      - user: Summarise <month> for <company> in a small table.
        assistant: "| Measure | Change |\n|---|---|\n| Active users | +<n>% |\n| Support tickets | -8% |\n\nMost of the growth came from the new <part> flow."
      - user: One sentence for the cover mail?
        assistant: Usage grew <n>% in <month> while support load fell.
  - title: Why does <part> time out at night?
    history:
      - user: We see <part> time-outs between 02:00 and 02:20.
        assistant: That is when the nightly job locks `<table>`. Processing it in batches of 1,000 rows would keep each lock short.
    todos: [Match logs to the job schedule, Batch the job]
  - title: Design a rate limit for the <part> API
    history:
      - user: One client sends <n> requests a second to <part>. How should we limit it?
        assistant: Use a token bucket per API key, and answer 429 with `Retry-After`. Log for a week before enforcing, to see whom it would hit.
      - user: Where does the bucket live?
        assistant: In Redis, updated by one script, so that all instances share it.
  - title: Plan the <table> migration
    history:
      - user: We need to rename a column of <table> without downtime.
        assistant: Add the new column, write to both, backfill, switch the reads, then drop the old one. Each step can be deployed and undone alone.
    todos: [Add the column, Write to both, Backfill, Switch reads, Drop the old column]
  - title: Release notes for <part> 2.<n>
    history:
      - user: Draft the release notes for <part> 2.<n>.
        assistant: "**Faster.** Large <table> pages load in half the time.\n\n**Fixed.** Dates no longer shift by a day west of UTC."
  - title: Memory leak in the <part> worker
    history:
      - user: The <part> worker grows by <n> MB an hour.
        assistant: A cache is keyed by request id and never evicts. Key it by customer and give it a size limit.
side_topics:
  - title: Would a cache help <part>?
    history:
      - user: Would a cache in front of <part> help?
        assistant: Only for reads of `<table>`, which are about <n>% of the traffic. Fix the query first.
  - title: Who else reads <table>?
    history:
      - user: Who else reads <table>?
        assistant: The <part> service and the weekly export. The export would need the same change.
    todos: [Tell the owners of the export]
  - title: Try it without <library>
    history:
      - user: Could we do this without <library>?
        assistant: Yes, in about <n> lines, but we would then own the retries and time-outs. I would keep it.
