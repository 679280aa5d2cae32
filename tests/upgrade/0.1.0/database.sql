SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE EXTENSION IF NOT EXISTS pg_trgm WITH SCHEMA public;
CREATE FUNCTION public.non_ascii_characters(text) RETURNS text[]
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN (octet_length($1) = length($1)) THEN '{}'::text[] ELSE string_to_array(regexp_replace($1, '[\x01-\x7f]+'::text, ''::text, 'g'::text), NULL::text) END;
SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.account (
    id bigint NOT NULL,
    username text NOT NULL,
    password_hash text,
    disabled boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE SEQUENCE public.account_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.account_id_seq OWNED BY public.account.id;
CREATE TABLE public.agent (
    id bigint NOT NULL,
    name text NOT NULL,
    description text,
    system_prompt text NOT NULL,
    is_default boolean DEFAULT false NOT NULL
);
CREATE SEQUENCE public.agent_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.agent_id_seq OWNED BY public.agent.id;
CREATE TABLE public.body (
    id bigint NOT NULL,
    owner bigint NOT NULL,
    content text NOT NULL,
    thinking text,
    images text,
    tool_calls text,
    file_changes text,
    tool_call_id text,
    metadata text,
    token_count integer DEFAULT 0 NOT NULL
);
CREATE SEQUENCE public.body_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.body_id_seq OWNED BY public.body.id;
CREATE TABLE public.idempotency_key (
    id bigint NOT NULL,
    owner bigint NOT NULL,
    name text NOT NULL,
    request text NOT NULL,
    result bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE SEQUENCE public.idempotency_key_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.idempotency_key_id_seq OWNED BY public.idempotency_key.id;
CREATE TABLE public.log_batch (
    id bigint NOT NULL,
    session bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    frames text NOT NULL
);
CREATE SEQUENCE public.log_batch_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.log_batch_id_seq OWNED BY public.log_batch.id;
CREATE TABLE public.login (
    id bigint NOT NULL,
    account bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.login_attempt (
    id bigint NOT NULL,
    username text NOT NULL,
    address text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE SEQUENCE public.login_attempt_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.login_attempt_id_seq OWNED BY public.login_attempt.id;
CREATE SEQUENCE public.login_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.login_id_seq OWNED BY public.login.id;
CREATE TABLE public.message (
    id bigint NOT NULL,
    session bigint NOT NULL,
    "position" integer NOT NULL,
    role text NOT NULL,
    body bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE SEQUENCE public.message_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.message_id_seq OWNED BY public.message.id;
CREATE TABLE public.migration (
    id integer NOT NULL,
    name character varying(200) DEFAULT ''::character varying NOT NULL,
    app_name character varying(200) DEFAULT ''::character varying NOT NULL,
    ran_on timestamp without time zone DEFAULT CURRENT_TIMESTAMP NOT NULL
);
CREATE SEQUENCE public.migration_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.migration_id_seq OWNED BY public.migration.id;
CREATE TABLE public.model (
    id bigint NOT NULL,
    name text NOT NULL,
    base_url text NOT NULL,
    vendor_id text NOT NULL,
    api_key_env text,
    context_window integer NOT NULL,
    supports_vision boolean DEFAULT false NOT NULL,
    is_default boolean DEFAULT false NOT NULL,
    removed boolean DEFAULT false NOT NULL,
    personal boolean DEFAULT false NOT NULL
);
CREATE SEQUENCE public.model_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.model_id_seq OWNED BY public.model.id;
CREATE TABLE public.request (
    id bigint NOT NULL,
    request_id text NOT NULL,
    run bigint NOT NULL,
    session bigint NOT NULL,
    owner bigint NOT NULL,
    frame text,
    process text,
    delivered boolean DEFAULT false NOT NULL,
    decided boolean DEFAULT false NOT NULL,
    answer text,
    seen_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE SEQUENCE public.request_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.request_id_seq OWNED BY public.request.id;
CREATE TABLE public.run (
    id bigint NOT NULL,
    session bigint NOT NULL,
    owner bigint NOT NULL,
    execution_id text NOT NULL,
    message bigint,
    base bigint NOT NULL,
    checkpoint bigint NOT NULL,
    "position" bigint NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL,
    heartbeat_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    outcome text,
    reaped boolean DEFAULT false NOT NULL,
    pruned boolean DEFAULT false NOT NULL,
    ended_at timestamp with time zone
)
WITH (fillfactor='70');
CREATE SEQUENCE public.run_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.run_id_seq OWNED BY public.run.id;
CREATE TABLE public.session (
    id bigint NOT NULL,
    owner bigint NOT NULL,
    kind text DEFAULT 'NORMAL'::text NOT NULL,
    parent bigint,
    ancestors bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    had_children boolean DEFAULT false NOT NULL,
    status text DEFAULT 'ACTIVE'::text NOT NULL,
    title text NOT NULL,
    summary text,
    agent bigint NOT NULL,
    model bigint,
    execution_mode text DEFAULT 'CLOUD'::text NOT NULL,
    workspace text,
    project_key text,
    permission_level text DEFAULT 'READ_ONLY'::text NOT NULL,
    is_git boolean,
    platform text,
    shell text,
    os_version text,
    source text,
    target_device_id text,
    target_device_name text,
    message_count integer DEFAULT 0 NOT NULL,
    inherited_through integer DEFAULT 0 NOT NULL,
    inherited_summary text,
    compacted_through integer DEFAULT 0 NOT NULL,
    compaction_summary text,
    context_tokens integer,
    phase text DEFAULT 'IDLE'::text NOT NULL,
    unread boolean DEFAULT false NOT NULL,
    pending_approvals integer DEFAULT 0 NOT NULL,
    pending_questions integer DEFAULT 0 NOT NULL,
    last_error text,
    log_position bigint DEFAULT 0 NOT NULL,
    elapsed_ms bigint DEFAULT 0 NOT NULL,
    started_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    deleted_at timestamp with time zone,
    CONSTRAINT only_children_have_parents CHECK (((kind = 'NORMAL'::text) = (parent IS NULL)))
);
CREATE SEQUENCE public.session_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.session_id_seq OWNED BY public.session.id;
CREATE TABLE public.todo (
    id bigint NOT NULL,
    session bigint NOT NULL,
    "position" integer NOT NULL,
    content text NOT NULL,
    status text NOT NULL
);
CREATE SEQUENCE public.todo_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.todo_id_seq OWNED BY public.todo.id;
CREATE TABLE public.token (
    id bigint NOT NULL,
    login bigint NOT NULL,
    digest bytea NOT NULL,
    is_refresh boolean DEFAULT false NOT NULL,
    expires_at timestamp with time zone
);
CREATE SEQUENCE public.token_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.token_id_seq OWNED BY public.token.id;
ALTER TABLE ONLY public.account ALTER COLUMN id SET DEFAULT nextval('public.account_id_seq'::regclass);
ALTER TABLE ONLY public.agent ALTER COLUMN id SET DEFAULT nextval('public.agent_id_seq'::regclass);
ALTER TABLE ONLY public.body ALTER COLUMN id SET DEFAULT nextval('public.body_id_seq'::regclass);
ALTER TABLE ONLY public.idempotency_key ALTER COLUMN id SET DEFAULT nextval('public.idempotency_key_id_seq'::regclass);
ALTER TABLE ONLY public.log_batch ALTER COLUMN id SET DEFAULT nextval('public.log_batch_id_seq'::regclass);
ALTER TABLE ONLY public.login ALTER COLUMN id SET DEFAULT nextval('public.login_id_seq'::regclass);
ALTER TABLE ONLY public.login_attempt ALTER COLUMN id SET DEFAULT nextval('public.login_attempt_id_seq'::regclass);
ALTER TABLE ONLY public.message ALTER COLUMN id SET DEFAULT nextval('public.message_id_seq'::regclass);
ALTER TABLE ONLY public.migration ALTER COLUMN id SET DEFAULT nextval('public.migration_id_seq'::regclass);
ALTER TABLE ONLY public.model ALTER COLUMN id SET DEFAULT nextval('public.model_id_seq'::regclass);
ALTER TABLE ONLY public.request ALTER COLUMN id SET DEFAULT nextval('public.request_id_seq'::regclass);
ALTER TABLE ONLY public.run ALTER COLUMN id SET DEFAULT nextval('public.run_id_seq'::regclass);
ALTER TABLE ONLY public.session ALTER COLUMN id SET DEFAULT nextval('public.session_id_seq'::regclass);
ALTER TABLE ONLY public.todo ALTER COLUMN id SET DEFAULT nextval('public.todo_id_seq'::regclass);
ALTER TABLE ONLY public.token ALTER COLUMN id SET DEFAULT nextval('public.token_id_seq'::regclass);
INSERT INTO public.account VALUES (1, 'ada', '$argon2id$v=19$m=65536,t=3,p=4$HuJv4eZPPSdcy/Hqh2jGXQ$TPMIo+vorLvbKLVqKainPXUP2TuubdNNTWLZy3JlUJw', false, '2027-01-08 10:40:46.079997+00');
INSERT INTO public.account VALUES (2, 'grace', '$argon2id$v=19$m=65536,t=3,p=4$LrW5y1TxCCLrwznEBL9fpQ$4ex+9VKX1ZI99Qg4+Jx7PIAjGUhCJB/kpW3LoMJZoU0', true, '2027-01-08 10:40:46.420372+00');
INSERT INTO public.agent VALUES (1, 'Mao', 'A general assistant', 'You are a careful, concise assistant. Answer in the language that the user writes in.', true);
INSERT INTO public.agent VALUES (2, '审查', 'Reviews code', 'Review.', false);
INSERT INTO public.body VALUES (1, 1, 'tab	 \N \. "quotes" 登录 👩‍💻
@mock [{"reasoning": "Plan first.", "calls": [{"name": "task_create", "arguments": {"items": [{"content": "Read the code"}, {"content": "\u4fee\u590d", "status": "in_progress"}]}}]}, {"text": "Here is the plan."}]', NULL, '["data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="]', NULL, NULL, NULL, NULL, 0);
INSERT INTO public.body VALUES (2, 1, '', 'Plan first.', NULL, '[{"id":"call_2_0","function":{"name":"task_create","arguments":"{\"items\": [{\"content\": \"Read the code\"}, {\"content\": \"修复\", \"status\": \"in_progress\"}]}"},"type":"function"}]', NULL, NULL, NULL, 5);
INSERT INTO public.body VALUES (3, 1, '{"todos":[{"id":1,"content":"Read the code","status":"pending"},{"id":2,"content":"修复","status":"in_progress"}]}', NULL, NULL, NULL, NULL, 'call_2_0', NULL, 0);
INSERT INTO public.body VALUES (4, 1, 'Here is the plan.', NULL, NULL, NULL, NULL, NULL, NULL, 4);
INSERT INTO public.body VALUES (5, 1, 'who sets the cookie?
@mock [{"text": "The proxy."}]', NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.body VALUES (6, 1, 'The proxy.', NULL, NULL, NULL, NULL, NULL, NULL, 2);
INSERT INTO public.body VALUES (7, 1, 'promote me
@mock [{"text": "Done."}]', NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.body VALUES (8, 1, 'Done.', NULL, NULL, NULL, NULL, NULL, NULL, 1);
INSERT INTO public.body VALUES (9, 1, 'delegate
@mock [{"calls": [{"name": "spawn_subagent", "arguments": {"agent_type": "researcher", "task": "look\n@mock [{\"text\": \"Found it.\"}]"}}]}, {"text": "It was found."}]', NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.body VALUES (10, 1, 'look
@mock [{"text": "Found it."}]', NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.body VALUES (11, 1, 'Found it.', NULL, NULL, NULL, NULL, NULL, NULL, 2);
INSERT INTO public.body VALUES (12, 1, '', NULL, NULL, '[{"id":"call_2_0","function":{"name":"spawn_subagent","arguments":"{\"agent_type\": \"researcher\", \"task\": \"look\\n@mock [{\\\"text\\\": \\\"Found it.\\\"}]\"}"},"type":"function"}]', NULL, NULL, NULL, 3);
INSERT INTO public.body VALUES (13, 1, '{"child_session_id":6,"success":true,"result":"Found it."}', NULL, NULL, NULL, NULL, 'call_2_0', NULL, 0);
INSERT INTO public.body VALUES (14, 1, 'It was found.', NULL, NULL, NULL, NULL, NULL, NULL, 3);
INSERT INTO public.body VALUES (15, 1, 'fail
@mock [{"status": 400, "error": "Bad request"}]', NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.idempotency_key VALUES (1, 1, '4c00461e-93eb-4ef3-8401-de9e83a5f58d', '7d14fb4ea7842a1977caa4d8b157e84b88980ad96fd99879d476f148fcab3dea', 2, '2027-01-08 10:40:48.27996+00');
INSERT INTO public.idempotency_key VALUES (2, 1, '0b352aff-ef3b-42c9-98fa-3ec7e13c6bcb', '5b493f4f8e6b1ea66f97617f4c0566f9c7731ab559998bd26cd5aee1b9d6c953', 3, '2027-01-08 10:40:48.294818+00');
INSERT INTO public.log_batch VALUES (1, 1, 1, 2, '{"type":"user_message_saved","sessionId":1,"data":{"messageId":1,"tempEventId":"1fc44f3f-b575-48a5-aebb-c808f961c909","content":"tab\t \\N \\. \"quotes\" 登录 👩‍💻\n@mock [{\"reasoning\": \"Plan first.\", \"calls\": [{\"name\": \"task_create\", \"arguments\": {\"items\": [{\"content\": \"Read the code\"}, {\"content\": \"\\u4fee\\u590d\", \"status\": \"in_progress\"}]}}]}, {\"text\": \"Here is the plan.\"}]","executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":1}
{"type":"session_status","sessionId":1,"data":{"phase":"RUNNING","executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":2}');
INSERT INTO public.log_batch VALUES (2, 1, 3, 4, '{"type":"context_window","sessionId":1,"data":{"estimated":1656,"actual":0,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":3}
{"type":"thinking_start","sessionId":1,"data":{"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":4}');
INSERT INTO public.log_batch VALUES (3, 1, 5, 8, '{"type":"thinking_delta","sessionId":1,"data":{"delta":"Plan first.","executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":5}
{"type":"thinking_end","sessionId":1,"data":{"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":6}
{"type":"context_window","sessionId":1,"data":{"estimated":1661,"actual":90,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":7}
{"type":"tool_call_start","sessionId":1,"data":{"tool_call_id":"call_2_0","tool_name":"task_create","arguments":"{\"items\": [{\"content\": \"Read the code\"}, {\"content\": \"修复\", \"status\": \"in_progress\"}]}","executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":8}');
INSERT INTO public.log_batch VALUES (4, 1, 9, 9, '{"type":"todo_updated","sessionId":1,"data":{"todos":[{"content":"Read the code","status":"pending","id":1},{"content":"修复","status":"in_progress","id":2}],"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":9}');
INSERT INTO public.log_batch VALUES (5, 1, 10, 10, '{"type":"tool_call_result","sessionId":1,"data":{"tool_call_id":"call_2_0","result":"{\"todos\":[{\"id\":1,\"content\":\"Read the code\",\"status\":\"pending\"},{\"id\":2,\"content\":\"修复\",\"status\":\"in_progress\"}]}","status":"success","tool_name":"task_create","executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":10}');
INSERT INTO public.log_batch VALUES (6, 1, 11, 11, '{"type":"messages_stored","sessionId":1,"data":{"lastMessageId":3,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":11}');
INSERT INTO public.log_batch VALUES (7, 1, 12, 17, '{"type":"context_window","sessionId":1,"data":{"estimated":1146,"actual":0,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":12}
{"type":"thinking_start","sessionId":1,"data":{"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":13}
{"type":"thinking_end","sessionId":1,"data":{"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":14}
{"type":"content_delta","sessionId":1,"data":{"delta":"Here is the plan.","executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":15}
{"type":"context_window","sessionId":1,"data":{"estimated":1150,"actual":148,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":16}
{"type":"messages_stored","sessionId":1,"data":{"lastMessageId":4,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":17}');
INSERT INTO public.log_batch VALUES (8, 1, 18, 19, '{"type":"message_end","sessionId":1,"data":{"prompt_tokens":229,"completion_tokens":9,"total_tokens":238,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":18}
{"type":"session_status","sessionId":1,"data":{"phase":"COMPLETED","unread":true,"executionId":"1fc44f3f-b575-48a5-aebb-c808f961c909"},"seq":19}');
INSERT INTO public.log_batch VALUES (9, 2, 1, 2, '{"type":"user_message_saved","sessionId":2,"data":{"messageId":9,"tempEventId":"df3d3147-b6db-486f-9530-95e27d9fff41","content":"who sets the cookie?\n@mock [{\"text\": \"The proxy.\"}]","executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":1}
{"type":"session_status","sessionId":2,"data":{"phase":"RUNNING","executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":2}');
INSERT INTO public.log_batch VALUES (10, 2, 3, 4, '{"type":"context_window","sessionId":2,"data":{"estimated":1654,"actual":0,"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":3}
{"type":"thinking_start","sessionId":2,"data":{"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":4}');
INSERT INTO public.log_batch VALUES (11, 2, 5, 8, '{"type":"thinking_end","sessionId":2,"data":{"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":5}
{"type":"content_delta","sessionId":2,"data":{"delta":"The proxy.","executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":6}
{"type":"context_window","sessionId":2,"data":{"estimated":1656,"actual":171,"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":7}
{"type":"messages_stored","sessionId":2,"data":{"lastMessageId":10,"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":8}');
INSERT INTO public.log_batch VALUES (12, 2, 9, 10, '{"type":"message_end","sessionId":2,"data":{"prompt_tokens":169,"completion_tokens":2,"total_tokens":171,"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":9}
{"type":"session_status","sessionId":2,"data":{"phase":"COMPLETED","unread":true,"executionId":"df3d3147-b6db-486f-9530-95e27d9fff41"},"seq":10}');
INSERT INTO public.log_batch VALUES (13, 3, 1, 2, '{"type":"user_message_saved","sessionId":3,"data":{"messageId":15,"tempEventId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5","content":"promote me\n@mock [{\"text\": \"Done.\"}]","executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":1}
{"type":"session_status","sessionId":3,"data":{"phase":"RUNNING","executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":2}');
INSERT INTO public.log_batch VALUES (14, 3, 3, 4, '{"type":"context_window","sessionId":3,"data":{"estimated":1651,"actual":0,"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":3}
{"type":"thinking_start","sessionId":3,"data":{"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":4}');
INSERT INTO public.log_batch VALUES (15, 3, 5, 8, '{"type":"thinking_end","sessionId":3,"data":{"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":5}
{"type":"content_delta","sessionId":3,"data":{"delta":"Done.","executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":6}
{"type":"context_window","sessionId":3,"data":{"estimated":1652,"actual":166,"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":7}
{"type":"messages_stored","sessionId":3,"data":{"lastMessageId":16,"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":8}');
INSERT INTO public.log_batch VALUES (16, 3, 9, 10, '{"type":"message_end","sessionId":3,"data":{"prompt_tokens":165,"completion_tokens":1,"total_tokens":166,"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":9}
{"type":"session_status","sessionId":3,"data":{"phase":"COMPLETED","unread":true,"executionId":"9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5"},"seq":10}');
INSERT INTO public.log_batch VALUES (17, 5, 1, 2, '{"type":"user_message_saved","sessionId":5,"data":{"messageId":23,"tempEventId":"744ca290-88c4-42e0-861f-64c5a258fc6f","content":"delegate\n@mock [{\"calls\": [{\"name\": \"spawn_subagent\", \"arguments\": {\"agent_type\": \"researcher\", \"task\": \"look\\n@mock [{\\\"text\\\": \\\"Found it.\\\"}]\"}}]}, {\"text\": \"It was found.\"}]","executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":1}
{"type":"session_status","sessionId":5,"data":{"phase":"RUNNING","executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":2}');
INSERT INTO public.log_batch VALUES (18, 5, 3, 4, '{"type":"context_window","sessionId":5,"data":{"estimated":656,"actual":0,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":3}
{"type":"thinking_start","sessionId":5,"data":{"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":4}');
INSERT INTO public.log_batch VALUES (19, 6, 1, 2, '{"type":"user_message_saved","sessionId":6,"data":{"messageId":24,"tempEventId":"ddc01251-12a0-4ec1-8a22-03dffa49998d","content":"look\n@mock [{\"text\": \"Found it.\"}]","executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":1}
{"type":"session_status","sessionId":6,"data":{"phase":"RUNNING","executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":2}');
INSERT INTO public.log_batch VALUES (20, 5, 5, 8, '{"type":"thinking_end","sessionId":5,"data":{"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":5}
{"type":"context_window","sessionId":5,"data":{"estimated":659,"actual":89,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":6}
{"type":"tool_call_start","sessionId":5,"data":{"tool_call_id":"call_2_0","tool_name":"spawn_subagent","arguments":"{\"agent_type\": \"researcher\", \"task\": \"look\\n@mock [{\\\"text\\\": \\\"Found it.\\\"}]\"}","executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":7}
{"type":"subagent_session_created","sessionId":5,"data":{"childSessionId":6,"title":"look","agentType":"researcher","task":"look\n@mock [{\"text\": \"Found it.\"}]","toolCallId":"call_2_0","executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":8}');
INSERT INTO public.log_batch VALUES (21, 6, 3, 4, '{"type":"context_window","sessionId":6,"data":{"estimated":65,"actual":0,"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":3}
{"type":"thinking_start","sessionId":6,"data":{"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":4}');
INSERT INTO public.log_batch VALUES (22, 6, 5, 6, '{"type":"thinking_end","sessionId":6,"data":{"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":5}
{"type":"content_delta","sessionId":6,"data":{"delta":"Found it.","executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":6}');
INSERT INTO public.log_batch VALUES (23, 6, 7, 8, '{"type":"context_window","sessionId":6,"data":{"estimated":67,"actual":67,"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":7}
{"type":"messages_stored","sessionId":6,"data":{"lastMessageId":25,"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":8}');
INSERT INTO public.log_batch VALUES (24, 6, 9, 10, '{"type":"message_end","sessionId":6,"data":{"prompt_tokens":65,"completion_tokens":2,"total_tokens":67,"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":9}
{"type":"session_status","sessionId":6,"data":{"phase":"COMPLETED","unread":true,"executionId":"ddc01251-12a0-4ec1-8a22-03dffa49998d"},"seq":10}');
INSERT INTO public.log_batch VALUES (25, 5, 9, 9, '{"type":"tool_call_result","sessionId":5,"data":{"tool_call_id":"call_2_0","result":"{\"child_session_id\":6,\"success\":true,\"result\":\"Found it.\"}","status":"success","tool_name":"spawn_subagent","executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":9}');
INSERT INTO public.log_batch VALUES (26, 5, 10, 10, '{"type":"messages_stored","sessionId":5,"data":{"lastMessageId":27,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":10}');
INSERT INTO public.log_batch VALUES (27, 5, 11, 16, '{"type":"context_window","sessionId":5,"data":{"estimated":126,"actual":0,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":11}
{"type":"thinking_start","sessionId":5,"data":{"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":12}
{"type":"thinking_end","sessionId":5,"data":{"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":13}
{"type":"content_delta","sessionId":5,"data":{"delta":"It was found.","executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":14}
{"type":"context_window","sessionId":5,"data":{"estimated":129,"actual":131,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":15}
{"type":"messages_stored","sessionId":5,"data":{"lastMessageId":28,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":16}');
INSERT INTO public.log_batch VALUES (28, 5, 17, 18, '{"type":"message_end","sessionId":5,"data":{"prompt_tokens":214,"completion_tokens":6,"total_tokens":220,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":17}
{"type":"session_status","sessionId":5,"data":{"phase":"COMPLETED","unread":true,"executionId":"744ca290-88c4-42e0-861f-64c5a258fc6f"},"seq":18}');
INSERT INTO public.log_batch VALUES (29, 5, 19, 20, '{"type":"user_message_saved","sessionId":5,"data":{"messageId":29,"tempEventId":"3b40b2a1-a877-454a-ae0b-d78684736f38","content":"fail\n@mock [{\"status\": 400, \"error\": \"Bad request\"}]","executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":1}
{"type":"session_status","sessionId":5,"data":{"phase":"RUNNING","executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":2}');
INSERT INTO public.log_batch VALUES (30, 5, 21, 22, '{"type":"context_window","sessionId":5,"data":{"estimated":150,"actual":0,"executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":3}
{"type":"thinking_start","sessionId":5,"data":{"executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":4}');
INSERT INTO public.log_batch VALUES (31, 5, 23, 25, '{"type":"thinking_end","sessionId":5,"data":{"executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":5}
{"type":"error","sessionId":5,"data":{"message":"The model at http://127.0.0.1:34461/v1 answered HTTP 400: Bad request.","reason":"model_error","executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":6}
{"type":"session_status","sessionId":5,"data":{"phase":"FAILED","unread":true,"executionId":"3b40b2a1-a877-454a-ae0b-d78684736f38"},"seq":7}');
INSERT INTO public.login VALUES (1, 1, '2027-01-08 10:40:47.539006+00');
INSERT INTO public.message VALUES (1, 1, 1, 'USER', 1, '2027-01-08 10:40:48.226427+00');
INSERT INTO public.message VALUES (2, 1, 2, 'ASSISTANT', 2, '2027-01-08 10:40:48.257894+00');
INSERT INTO public.message VALUES (3, 1, 3, 'TOOL', 3, '2027-01-08 10:40:48.257993+00');
INSERT INTO public.message VALUES (4, 1, 4, 'ASSISTANT', 4, '2027-01-08 10:40:48.274729+00');
INSERT INTO public.message VALUES (5, 2, 1, 'USER', 1, '2027-01-08 10:40:48.226427+00');
INSERT INTO public.message VALUES (6, 2, 2, 'ASSISTANT', 2, '2027-01-08 10:40:48.257894+00');
INSERT INTO public.message VALUES (7, 2, 3, 'TOOL', 3, '2027-01-08 10:40:48.257993+00');
INSERT INTO public.message VALUES (8, 2, 4, 'ASSISTANT', 4, '2027-01-08 10:40:48.274729+00');
INSERT INTO public.message VALUES (9, 2, 5, 'USER', 5, '2027-01-08 10:40:48.283621+00');
INSERT INTO public.message VALUES (10, 2, 6, 'ASSISTANT', 6, '2027-01-08 10:40:48.291043+00');
INSERT INTO public.message VALUES (11, 3, 1, 'USER', 1, '2027-01-08 10:40:48.226427+00');
INSERT INTO public.message VALUES (12, 3, 2, 'ASSISTANT', 2, '2027-01-08 10:40:48.257894+00');
INSERT INTO public.message VALUES (13, 3, 3, 'TOOL', 3, '2027-01-08 10:40:48.257993+00');
INSERT INTO public.message VALUES (14, 3, 4, 'ASSISTANT', 4, '2027-01-08 10:40:48.274729+00');
INSERT INTO public.message VALUES (15, 3, 5, 'USER', 7, '2027-01-08 10:40:48.297647+00');
INSERT INTO public.message VALUES (16, 3, 6, 'ASSISTANT', 8, '2027-01-08 10:40:48.304823+00');
INSERT INTO public.message VALUES (17, 4, 1, 'USER', 1, '2027-01-08 10:40:48.226427+00');
INSERT INTO public.message VALUES (18, 4, 2, 'ASSISTANT', 2, '2027-01-08 10:40:48.257894+00');
INSERT INTO public.message VALUES (19, 4, 3, 'TOOL', 3, '2027-01-08 10:40:48.257993+00');
INSERT INTO public.message VALUES (20, 4, 4, 'ASSISTANT', 4, '2027-01-08 10:40:48.274729+00');
INSERT INTO public.message VALUES (21, 4, 5, 'USER', 7, '2027-01-08 10:40:48.297647+00');
INSERT INTO public.message VALUES (22, 4, 6, 'ASSISTANT', 8, '2027-01-08 10:40:48.304823+00');
INSERT INTO public.message VALUES (23, 5, 1, 'USER', 9, '2027-01-08 10:40:48.317664+00');
INSERT INTO public.message VALUES (24, 6, 1, 'USER', 10, '2027-01-08 10:40:48.325387+00');
INSERT INTO public.message VALUES (25, 6, 2, 'ASSISTANT', 11, '2027-01-08 10:40:48.331578+00');
INSERT INTO public.message VALUES (26, 5, 2, 'ASSISTANT', 12, '2027-01-08 10:40:48.334889+00');
INSERT INTO public.message VALUES (27, 5, 3, 'TOOL', 13, '2027-01-08 10:40:48.334901+00');
INSERT INTO public.message VALUES (28, 5, 4, 'ASSISTANT', 14, '2027-01-08 10:40:48.336932+00');
INSERT INTO public.message VALUES (29, 5, 5, 'USER', 15, '2027-01-08 10:40:48.340072+00');
INSERT INTO public.migration VALUES (1, 'm001_schema', 'mao', '2027-01-08 10:40:45.964161');
INSERT INTO public.model VALUES (1, 'main', 'http://127.0.0.1:34461/v1', 'scripted', 'MAIN_KEY', 64000, true, true, false, false);
INSERT INTO public.model VALUES (2, 'retired', 'http://127.0.0.1:34461/v1', 'scripted-mini', NULL, 256000, false, false, true, false);
INSERT INTO public.run VALUES (1, 1, 1, '1fc44f3f-b575-48a5-aebb-c808f961c909', 1, 0, 17, 19, false, '2027-01-08 10:40:48.277829+00', 'COMPLETED', false, false, '2027-01-08 10:40:48.27856+00');
INSERT INTO public.run VALUES (2, 2, 1, 'df3d3147-b6db-486f-9530-95e27d9fff41', 9, 0, 8, 10, false, '2027-01-08 10:40:48.293085+00', 'COMPLETED', false, false, '2027-01-08 10:40:48.29375+00');
INSERT INTO public.run VALUES (3, 3, 1, '9f6c4a01-7eff-4afc-b0fc-0106b4fc8af5', 15, 0, 8, 10, false, '2027-01-08 10:40:48.306238+00', 'COMPLETED', false, false, '2027-01-08 10:40:48.306481+00');
INSERT INTO public.run VALUES (5, 6, 1, 'ddc01251-12a0-4ec1-8a22-03dffa49998d', 24, 0, 8, 10, false, '2027-01-08 10:40:48.332777+00', 'COMPLETED', false, false, '2027-01-08 10:40:48.333013+00');
INSERT INTO public.run VALUES (4, 5, 1, '744ca290-88c4-42e0-861f-64c5a258fc6f', 23, 0, 16, 18, false, '2027-01-08 10:40:48.338166+00', 'COMPLETED', false, false, '2027-01-08 10:40:48.338426+00');
INSERT INTO public.run VALUES (6, 5, 1, '3b40b2a1-a877-454a-ae0b-d78684736f38', 29, 18, 20, 25, false, '2027-01-08 10:40:48.344813+00', 'FAILED', false, false, '2027-01-08 10:40:48.345156+00');
INSERT INTO public.session VALUES (1, 1, 'NORMAL', NULL, '{}', true, 'ACTIVE', 'Fix the 登录 bug', NULL, 2, NULL, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 4, 0, NULL, 0, NULL, 148, 'COMPLETED', true, 0, 0, NULL, 19, 51, NULL, '2027-01-08 10:40:48.204582+00', '2027-01-08 10:40:48.278663+00', NULL);
INSERT INTO public.session VALUES (2, 1, 'SIDE_TASK', 1, '{1}', false, 'ACTIVE', 'who sets the cookie?', NULL, 2, NULL, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 6, 4, NULL, 0, NULL, 171, 'COMPLETED', true, 0, 0, NULL, 10, 9, NULL, '2027-01-08 10:40:48.27996+00', '2027-01-08 10:40:48.293791+00', NULL);
INSERT INTO public.session VALUES (4, 1, 'NORMAL', NULL, '{}', false, 'ACTIVE', 'promote me', NULL, 2, NULL, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 6, 0, NULL, 0, NULL, NULL, 'IDLE', false, 0, 0, NULL, 0, 0, NULL, '2027-01-08 10:40:48.308914+00', '2027-01-08 10:40:48.308914+00', NULL);
INSERT INTO public.session VALUES (3, 1, 'SIDE_TASK', 1, '{1}', false, 'ACTIVE', 'promote me', NULL, 2, NULL, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 6, 4, NULL, 0, NULL, 166, 'COMPLETED', true, 0, 0, NULL, 10, 8, NULL, '2027-01-08 10:40:48.294818+00', '2027-01-08 10:40:48.306512+00', '2027-01-08 10:40:48.308914+00');
INSERT INTO public.session VALUES (7, 1, 'NORMAL', NULL, '{}', false, 'ACTIVE', 'Local', NULL, 1, NULL, 'LOCAL', '/home/ada/web', 'web', 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, 0, NULL, NULL, 'IDLE', false, 0, 0, NULL, 0, 0, NULL, '2027-01-08 10:40:48.352035+00', '2027-01-08 10:40:48.352035+00', NULL);
INSERT INTO public.session VALUES (6, 1, 'SUBAGENT', 5, '{5}', false, 'ACTIVE', 'look', NULL, 1, 2, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 2, 0, NULL, 0, NULL, 67, 'COMPLETED', true, 0, 0, NULL, 10, 7, NULL, '2027-01-08 10:40:48.323675+00', '2027-01-08 10:40:48.333045+00', NULL);
INSERT INTO public.session VALUES (5, 1, 'NORMAL', NULL, '{}', true, 'ARCHIVED', 'delegate', NULL, 1, 2, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 5, 0, NULL, 0, NULL, 131, 'FAILED', true, 0, 0, 'The model at http://127.0.0.1:34461/v1 answered HTTP 400: Bad request.', 25, 25, NULL, '2027-01-08 10:40:48.31399+00', '2027-01-08 10:40:48.349362+00', NULL);
INSERT INTO public.session VALUES (8, 1, 'NORMAL', NULL, '{}', false, 'ACTIVE', 'Deleted', NULL, 1, NULL, 'CLOUD', NULL, NULL, 'READ_ONLY', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, 0, NULL, NULL, 'IDLE', false, 0, 0, NULL, 0, 0, NULL, '2027-01-08 10:40:48.354912+00', '2027-01-08 10:40:48.354912+00', '2027-01-08 10:40:48.357537+00');
INSERT INTO public.todo VALUES (1, 1, 1, 'Read the code', 'pending');
INSERT INTO public.todo VALUES (2, 1, 2, '修复', 'in_progress');
INSERT INTO public.token VALUES (1, 1, '\x391cb0f3013164b8281d090364eb130ecab40837dcef6fa487f40c7198d3d962', false, NULL);
SELECT pg_catalog.setval('public.account_id_seq', 2, true);
SELECT pg_catalog.setval('public.agent_id_seq', 2, true);
SELECT pg_catalog.setval('public.body_id_seq', 15, true);
SELECT pg_catalog.setval('public.idempotency_key_id_seq', 2, true);
SELECT pg_catalog.setval('public.log_batch_id_seq', 31, true);
SELECT pg_catalog.setval('public.login_attempt_id_seq', 1, false);
SELECT pg_catalog.setval('public.login_id_seq', 1, true);
SELECT pg_catalog.setval('public.message_id_seq', 29, true);
SELECT pg_catalog.setval('public.migration_id_seq', 1, true);
SELECT pg_catalog.setval('public.model_id_seq', 2, true);
SELECT pg_catalog.setval('public.request_id_seq', 1, false);
SELECT pg_catalog.setval('public.run_id_seq', 6, true);
SELECT pg_catalog.setval('public.session_id_seq', 8, true);
SELECT pg_catalog.setval('public.todo_id_seq', 2, true);
SELECT pg_catalog.setval('public.token_id_seq', 1, true);
ALTER TABLE ONLY public.account
    ADD CONSTRAINT account_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.account
    ADD CONSTRAINT account_username_key UNIQUE (username);
ALTER TABLE ONLY public.agent
    ADD CONSTRAINT agent_name_key UNIQUE (name);
ALTER TABLE ONLY public.agent
    ADD CONSTRAINT agent_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.body
    ADD CONSTRAINT body_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.idempotency_key
    ADD CONSTRAINT idempotency_key_name UNIQUE (owner, name);
ALTER TABLE ONLY public.idempotency_key
    ADD CONSTRAINT idempotency_key_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.log_batch
    ADD CONSTRAINT log_batch_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.login_attempt
    ADD CONSTRAINT login_attempt_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.login
    ADD CONSTRAINT login_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.message
    ADD CONSTRAINT message_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.message
    ADD CONSTRAINT message_position UNIQUE (session, "position");
ALTER TABLE ONLY public.migration
    ADD CONSTRAINT migration_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.model
    ADD CONSTRAINT model_name UNIQUE (name, personal);
ALTER TABLE ONLY public.model
    ADD CONSTRAINT model_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.request
    ADD CONSTRAINT request_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.request
    ADD CONSTRAINT request_request_id_key UNIQUE (request_id);
ALTER TABLE ONLY public.run
    ADD CONSTRAINT run_execution UNIQUE (session, execution_id);
ALTER TABLE ONLY public.run
    ADD CONSTRAINT run_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.session
    ADD CONSTRAINT session_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.todo
    ADD CONSTRAINT todo_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.token
    ADD CONSTRAINT token_digest_key UNIQUE (digest);
ALTER TABLE ONLY public.token
    ADD CONSTRAINT token_pkey PRIMARY KEY (id);
CREATE UNIQUE INDEX agent_one_default ON public.agent USING btree (is_default) WHERE is_default;
CREATE INDEX body_characters ON public.body USING gin (public.non_ascii_characters(content)) WITH (gin_pending_list_limit='1024') WHERE (tool_call_id IS NULL);
CREATE INDEX body_trigrams ON public.body USING gin (content public.gin_trgm_ops) WITH (gin_pending_list_limit='1024') WHERE (tool_call_id IS NULL);
CREATE INDEX idempotency_key_created_at ON public.idempotency_key USING btree (created_at);
CREATE INDEX log_batch_position ON public.log_batch USING btree (session, last);
CREATE INDEX login_account ON public.login USING btree (account);
CREATE INDEX login_attempt_address ON public.login_attempt USING btree (address);
CREATE INDEX login_attempt_username ON public.login_attempt USING btree (username);
CREATE INDEX message_body ON public.message USING btree (body);
CREATE UNIQUE INDEX model_one_default ON public.model USING btree (is_default) WHERE is_default;
CREATE INDEX request_run ON public.request USING btree (run);
CREATE INDEX run_live_by_owner ON public.run USING btree (owner) WHERE (ended_at IS NULL);
CREATE UNIQUE INDEX run_one_live ON public.run USING btree (session) WHERE (ended_at IS NULL);
CREATE INDEX run_unpruned ON public.run USING btree (ended_at) WHERE ((ended_at IS NOT NULL) AND (NOT pruned));
CREATE INDEX session_deleted ON public.session USING btree (deleted_at) WHERE (deleted_at IS NOT NULL);
CREATE INDEX session_newest ON public.session USING btree (owner, status, updated_at DESC, id DESC) WHERE ((deleted_at IS NULL) AND (parent IS NULL));
CREATE INDEX session_newest_by_mode ON public.session USING btree (owner, status, execution_mode, updated_at DESC, id DESC) WHERE ((deleted_at IS NULL) AND (parent IS NULL));
CREATE INDEX session_newest_side_task ON public.session USING btree (owner, status, updated_at DESC, id DESC) WHERE ((deleted_at IS NULL) AND (kind = 'SIDE_TASK'::text));
CREATE INDEX session_parent ON public.session USING btree (parent) WHERE (parent IS NOT NULL);
CREATE INDEX session_root ON public.session USING btree ((ancestors[1])) WHERE ((deleted_at IS NULL) AND (parent IS NOT NULL));
CREATE INDEX session_title_trigrams ON public.session USING gin (title public.gin_trgm_ops) WITH (gin_pending_list_limit='256') WHERE ((deleted_at IS NULL) AND (parent IS NULL));
CREATE INDEX session_workspace ON public.session USING btree (owner, workspace text_pattern_ops) WHERE ((deleted_at IS NULL) AND (parent IS NULL) AND (workspace IS NOT NULL));
CREATE INDEX todo_session ON public.todo USING btree (session);
CREATE INDEX token_login ON public.token USING btree (login);
ALTER TABLE ONLY public.idempotency_key
    ADD CONSTRAINT idempotency_key_owner_fkey FOREIGN KEY (owner) REFERENCES public.account(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.login
    ADD CONSTRAINT login_account_fkey FOREIGN KEY (account) REFERENCES public.account(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.request
    ADD CONSTRAINT request_run_fkey FOREIGN KEY (run) REFERENCES public.run(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.run
    ADD CONSTRAINT run_session_fkey FOREIGN KEY (session) REFERENCES public.session(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.session
    ADD CONSTRAINT session_agent_fkey FOREIGN KEY (agent) REFERENCES public.agent(id) ON DELETE RESTRICT;
ALTER TABLE ONLY public.session
    ADD CONSTRAINT session_model_fkey FOREIGN KEY (model) REFERENCES public.model(id) ON DELETE RESTRICT;
ALTER TABLE ONLY public.session
    ADD CONSTRAINT session_owner_fkey FOREIGN KEY (owner) REFERENCES public.account(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.session
    ADD CONSTRAINT session_parent_fkey FOREIGN KEY (parent) REFERENCES public.session(id);
ALTER TABLE ONLY public.todo
    ADD CONSTRAINT todo_session_fkey FOREIGN KEY (session) REFERENCES public.session(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.token
    ADD CONSTRAINT token_login_fkey FOREIGN KEY (login) REFERENCES public.login(id) ON DELETE CASCADE;
