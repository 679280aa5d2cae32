# Chinese templates of `mao-mock generate`. <placeholders> come from `words` and from Faker.
locale: zh_CN
words:
  part: [登录, 支付, 订单, 搜索, 库存, 消息推送, 报表, 注册, 退款, 优惠券]
  table: [orders, users, payments, coupons, refunds, events]
  library: [FastAPI, Redis, Vue, Kafka, MyBatis, Celery]
  month: [一月, 三月, 五月, 六月, 八月, 十月, 十一月]
topics:
  - title: 修复<part>接口偶发超时
    history:
      - user: <part>接口每天有 <n> 次超时，帮我看看原因。
        assistant: 连接池只有 5 个连接，高峰时请求都在排队。先调到 20，再给 `<table>` 的慢查询加索引。
      - user: 调大以后数据库扛得住吗？
        assistant: 可以。四个实例共 80 个连接，远低于上限。
    todos: [复现超时, 调整连接池, 观察一天]
  - title: <month><part>数据核对
    history:
      - user: 核对一下<month>的<part>数据，和财务的对不上。
        assistant: "差异有 <n> 笔，都在月末最后一晚：\n\n| 来源 | 时区 |\n|---|---|\n| 业务库 | UTC |\n| 财务 | UTC+8 |\n\n统一时区后两边一致。"
  - title: <part>服务升级 <library>
    history:
      - user: <part>服务升级 <library> 有什么风险？
        assistant: 有 <n> 处用了已废弃的写法，都能直接替换。建议先在预发环境跑一轮回归。
    todos: [替换废弃写法, 预发回归, 灰度上线]
  - title: 评审<person>的<part>方案
    history:
      - user: 帮我评审<person>写的<part>方案。
        assistant: "整体可行，有两点需要补充：\n\n1. 重试没有幂等键，可能重复写入 `<table>`。\n2. 缺少回滚步骤。"
  - title: <city>地区<part>周报
    history:
      - user: 汇总本周<city>地区的<part>数据。
        assistant: 本周总量环比增长 <n>%，增量主要来自周末的活动，失败率保持不变。
  - title: 给 <table> 表加索引
    history:
      - user: 按用户查 <table> 要 <n> 秒，怎么优化？
        assistant: "现在是全表扫描，加一个联合索引即可：\n\n```sql\nCREATE INDEX CONCURRENTLY ON <table> (user_id, created_at DESC);\n```"
    todos: [查看执行计划, 创建索引]
  - title: <part>页面首屏太慢
    history:
      - user: <part>页面首屏要三秒多，从哪里下手？
        assistant: 图表库占了包体积的 <n>%，但首屏用不到。改成按需加载，收益最大。
side_topics:
  - title: <part>要不要加缓存
    history:
      - user: <part>这里加一层缓存有用吗？
        assistant: 读请求只占 <n>%，收益有限，建议先优化查询。
  - title: 还有谁依赖 <table>
    history:
      - user: 还有哪些服务依赖 <table>？
        assistant: 除了<part>，还有每周的导出任务，需要一起改。
