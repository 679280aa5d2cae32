format: mao-scenario/1
agents:
- Assistant
- Reviewer
models:
- scripted
- scripted-mini
sessions:
- title: Plan the subscriptions migration
  age: 10m
  agent: Reviewer
  model: scripted
  context_tokens: 48971
  history:
  - user: We need to rename a column of subscriptions without downtime.
    assistant: Add the new column, write to both, backfill, switch the reads, then
      drop the old one. Each step can be deployed and undone alone.
  todos:
  - content: Add the column
  - content: Write to both
  - content: Backfill
  - content: Switch reads
  - content: Drop the old column
  side_tasks:
  - title: Try it without Celery
    age: 10m
    context_tokens: 34163
    history:
    - user: Could we do this without Celery?
      assistant: Yes, in about 39 lines, but we would then own the retries and time-outs.
        I would keep it.
  - title: Would a cache help search?
    age: 10m
    context_tokens: 83135
    history:
    - user: Would a cache in front of search help?
      assistant: Only for reads of `subscriptions`, which are about 39% of the traffic.
        Fix the query first.
- title: Fix the flaky export test
  age: 49m
  agent: Reviewer
  model: scripted-mini
  context_tokens: 60675
  history:
  - user: The export test fails about once in 47 runs on CI. Why?
    assistant: It sleeps for 200 ms and then expects the worker to be done. On a busy
      runner it is not. Wait for the job's status instead of the clock.
  - user: Make that change.
    assistant: 'Done:


      ```python

      wait_until(lambda: job.status == "done")

      ```


      The sleep is gone, and the test is faster too.'
  todos:
  - content: Reproduce under load
    status: completed
  - content: Replace the sleep
    status: completed
  - content: Run it 200 times
- title: March report for Turner, Harrison and Cruz
  age: 104m
  agent: Reviewer
  model: scripted
  context_tokens: 64566
  history:
  - user: Summarise March for Turner, Harrison and Cruz in a small table.
    assistant: '| Measure | Change |

      |---|---|

      | Active users | +41% |

      | Support tickets | -8% |


      Most of the growth came from the new billing flow.'
  - user: One sentence for the cover mail?
    assistant: Usage grew 41% in March while support load fell.
- title: 退款服务升级 MyBatis
  age: 116m
  agent: Reviewer
  model: scripted-mini
  context_tokens: 21269
  history:
  - user: 退款服务升级 MyBatis 有什么风险？
    assistant: 有 14 处用了已废弃的写法，都能直接替换。建议先在预发环境跑一轮回归。
  todos:
  - content: 替换废弃写法
    status: completed
  - content: 预发回归
    status: completed
  - content: 灰度上线
