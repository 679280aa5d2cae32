format: mao-scenario/1
models: [alpha, beta]
sessions:
  - id: 1
    title: First
    age: 3m
    context_tokens: 230000
    todos: [{content: MARKER todo}]
    history: [{user: MARKER question, assistant: MARKER reply}]
  - id: 2
    title: 修复baseUrl登录问题
    age: 2h
    model: beta
    unread: true
    history: [{user: where is it set, assistant: in the haystack module}]
  - id: 3
    title: "\e]0;owned\a\e[31mEscapes"
    age: 3h
    history: [{user: "\e[?1049hasked", assistant: "\e]52;c;eA==\a\e[31manswered"}]
  - id: 4
    title: Parent
    age: 4h
    history: [{user: main question, assistant: main answer}]
    side_tasks:
      - {id: 41, title: Kept idea, age: 1m, history: [{user: aside, assistant: side answer}]}
      - {id: 42, title: Dead end, age: 2m}
  - {id: 5, title: Theirs, age: 5h, running: hold on}
  - {id: 6, title: "👨\u200d👩\u200d👧 cafe\u0301 很长的标题很长的标题很长的标题很长的标题很长的标题", age: 6h}
  - {id: 7, title: Old 7, age: 7d}
  - {id: 8, title: Old 8, age: 8d}
  - {id: 9, title: Old 9, age: 9d}
  - {id: 10, title: Oldest, age: 10d}
  - {id: 20, title: Local, mode: LOCAL, workspace: WORKSPACE, permission_level: READ_ONLY}
turns:
  - when: hold
    steps: [{say: First half}, {gate: hold}, {say: " and the rest"}]
  - when: escapes
    steps: [{say: "red \e["}, {say: "31mtext\e]5"}, {say: "2;c;eA=="}, {say: "\a done"}]
  - when: break
    steps: [{fail: the model said no}]
  - when: silence
    steps: [{think: nothing to say}]
  - when: think
    steps: [{think: private thought}, {say: public answer}]
  - when: choose
    steps: [{ask: {question: Which colour?, options: [red, blue]}}, {say: Noted}]
  - when: touch
    steps: [{gate: tool}, {tool: {name: shell, arguments: '{"command":"touch made"}'}}, {say: Over}]
