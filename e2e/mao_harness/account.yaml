# The default account of the `stage` fixture, on each target, and of the smoke run.
format: mao-scenario/1
models: [alpha, beta]
sessions:
  - title: Fix the login bug
    age: 5m
    model: alpha
    history:
      - user: Why does login fail?
        assistant: The cookie has the wrong path.
    todos:
      - content: Correct the cookie path
  - title: Weekly report
    age: 2h
    model: alpha
    history:
      - user: Sum up the week.
        assistant: Sign-ups rose by a tenth.
  - title: Tune the orders query
    age: 1d
    model: beta
    history:
      - {user: Which query is slowest?, assistant: The list of orders.}
      - {user: What does its plan say?, assistant: It scans the whole table.}
      - {user: Which index would help?, assistant: One on customer and date.}
      - {user: Can it be built online?, assistant: "Yes, concurrently."}
    todos:
      - content: Build the orders index
  - title: 修复baseUrl登录问题
    age: 3d
    model: beta
    history:
      - user: 默认地址在哪里？
        assistant: 在配置文件里，登录时会保存。
turns:
  - when: Run the long task
    steps:
      - say: The first half is done.
      - gate: long task
      - say: " Now the second half is too."
  - when: Would a cache help
    steps:
      - say: A cache would hide the problem.
  - when: 继续
    steps:
      - say: 好的，已经改好了。
  - steps:
      - say: Noted, thank you.
