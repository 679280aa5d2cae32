"""Lists, searches and history over REST."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, cycle, islice

from e2e.bench import baselines, data
from e2e.bench.measure import SAMPLE_SECONDS, Measurement, collect_samples, monitor_memory
from e2e.bench.rest import unwrap_envelope

CONNECTION_COUNT = 16


async def measure_idle_memory(product):
    with monitor_memory(product.server) as readings:
        time.sleep(10)  # Node releases its startup memory after an idle period
    yield Measurement("Server memory, idle", [min(readings)], "MB")


async def measure_list(product):
    samples, floor = await _sample_full_list(product, 477)
    yield Measurement("Full list, 477 sessions", samples, floor=floor)
    user = await product.load_account(477)
    with ThreadPoolExecutor(CONNECTION_COUNT) as pool:
        rates = [
            sum(pool.map(_measure_request_rate, [product] * CONNECTION_COUNT, cycle([user])))
            for _ in range(3)
        ]
    yield Measurement(f"The same, {CONNECTION_COUNT} connections", rates, "req/s")
    samples, floor = await _sample_full_list(product, 4770)
    yield Measurement("Full list, 4,770", samples, floor=floor)


async def measure_huge_list(product):
    await product.populate_database()
    with monitor_memory(product.server) as readings:
        samples, floor = await _sample_full_list(product, 47_700)
    yield Measurement("Full list, 47,700", samples, floor=floor)
    yield Measurement("Server memory, listing 47,700", [max(readings)], "MB")


async def measure_picker(product):
    await product.populate_database()
    results = []
    for size in 477, 4770, 47_700:
        user = await product.load_account(size)
        documents = _get_newest_documents(product, size)
        expected = [d.session.title for d in documents if not d.session.workspace][:20]

        def check_response(page, expected=expected):
            assert _get_titles(page["items"]) == expected

        cases = [(product.picker_query, check_response)]
        samples = await _sample_requests(product, user, "/sessions", cases)
        floor = await baselines.measure_query(product, baselines.PICKER, user.id)
        label = f"The picker's 20 rows, {size:,} sessions"
        results.append(Measurement(label, samples, floor=floor))
        yield results[-1]
    yield Measurement("47,700 over 477", [results[-1].median / results[0].median], "×")


async def measure_title_search(product):
    await product.populate_database()
    user, documents = await product.load_account(47_700), _get_newest_documents(product, 47_700)
    english, chinese, _ = _choose_keywords(product.seed)
    for keyword_label, words in ("a word", english), ("2 Chinese characters", chinese):
        matches = {word: [d for d in documents if word in d.session.title] for word in words}
        cases = [({"keyword": word}, _build_title_check(matches[word])) for word in words]
        samples = await _sample_requests(product, user, "/sessions", cases)
        yield Measurement(f"Title keyword, 47,700: {keyword_label}", samples)


async def measure_message_search(product):
    await product.populate_database()
    english, chinese, frequent_words = _choose_keywords(product.seed)
    for size, keyword_label, words in (
        (4770, "a word", english),
        (47_700, "a word", english),
        (47_700, "2 Chinese characters", chinese),
        (47_700, "one of the commonest words", frequent_words),
        (47_700, "a phrase that nobody said", [f"{w} {w} {w} {w}" for w in english]),
    ):
        documents = _get_newest_documents(product, size)
        cases = [
            ({"keyword": w}, _build_title_check(_find_matching_documents(product, documents, w), w))
            for w in words
        ]
        user = await product.load_account(size)
        samples = await _sample_requests(product, user, "/sessions/search", cases)
        floor = None
        if size == 47_700 and words is english:
            floor = await baselines.measure_query(product, baselines.MESSAGE_SEARCH, user.id, words)
        yield Measurement(f"Message search, {size:,}: {keyword_label}", samples, floor=floor)


async def measure_term_search(product):
    await product.populate_database()
    user, documents = await product.load_account(47_700), _get_newest_documents(product, 47_700)
    rng, frequent_words = random.Random(product.seed), _choose_keywords(product.seed)[2]
    texts = [d.messages[0].content for d in documents if d.messages[0].content.isascii()]
    random_pairs = [rng.sample(sorted(set(text.split())), 2) for text in rng.sample(texts, 10)]
    frequent_pairs = [*combinations(frequent_words[:3], 2), *combinations(frequent_words[3:], 2)]

    def has_terms(document, terms):
        texts = document.session.title, *(message.content for message in document.messages)
        return any(all(term in text for term in terms) for text in texts)

    for label, pairs in ("two words", random_pairs), ("two of the commonest words", frequent_pairs):
        cases = []
        for pair in pairs:
            matches = list(islice((d for d in documents if has_terms(d, pair)), 20))
            cases.append(
                ({"terms": " ".join(pair)}, _build_title_check(matches, max(pair, key=len)))
            )
        samples = await _sample_requests(product, user, "/sessions/search", cases)
        yield Measurement(f"Message search, 47,700: {label}", samples)


async def measure_history(product):
    await product.populate_database()
    document = data.generate_conversation(product.seed, 10_000)
    user, [session_id] = await product.create_user_with_sessions(document)
    await product.analyze_tables()

    def check_session(session):
        assert (session["id"], session["title"]) == (session_id, document.session.title)

    def check_rounds(page):
        expected = [message.content for message in document.messages[-6:]]
        assert [message["content"] for message in page["messages"]] == expected

    path = f"/sessions/{session_id}"
    samples = await _sample_requests(product, user, path, [({}, check_session)])
    floor = await baselines.measure_query(product, baselines.SESSION, session_id)
    yield Measurement("One session", samples, floor=floor)
    samples = await _sample_requests(
        product, user, f"{path}/messages", [({"roundLimit": 3}, check_rounds)]
    )
    floor = await baselines.measure_query(product, baselines.ROUNDS, session_id)
    yield Measurement("Last 3 rounds of 10,000 messages", samples, floor=floor)


async def _sample_requests(product, user, path, cases):
    """Time GET `path`, cycling through the (query, check) pairs in `cases` at least once."""
    case_cycle = cycle(cases)
    with product.connect_api(user) as api:

        async def take_sample():
            query, check_response = next(case_cycle)
            check_response(api.get(path, **query))
            return api.elapsed_ms

        return await collect_samples(take_sample, min_count=max(5, len(cases)))


async def _sample_full_list(product, size):
    user = await product.load_account(size)
    case = {"status": "ACTIVE"}, _build_title_check(_get_newest_documents(product, size))
    samples = await _sample_requests(product, user, "/sessions", [case])
    return samples, await baselines.measure_query(product, baselines.LIST, user.id)


def _measure_request_rate(product, user):
    """Decode only the first response and compare the rest as bytes, to leave CPU for the server."""
    with product.connect_api(user) as api:
        start_time, count = time.monotonic(), 1
        first_response = api.send_request("GET", "/sessions?status=ACTIVE")
        rows = first_response[first_response.index(b"[") : first_response.rindex(b"]")]
        while time.monotonic() < start_time + SAMPLE_SECONDS:
            reply = api.send_request("GET", "/sessions?status=ACTIVE")
            assert reply.startswith(rows, reply.index(b"["))
            count += 1
        rate = count / (time.monotonic() - start_time)
    _build_title_check(_get_newest_documents(product, 477))(unwrap_envelope(first_response))
    return rate


def _choose_keywords(seed):
    """Return random English words, random Chinese words, and the most frequent of both."""
    english, chinese = (language.words for language in data.build_languages(seed))
    english = [word for word in english if len(word) > 3]
    chinese = [word for word in chinese if len(word) == 2]
    rng = random.Random(seed)
    return rng.sample(english, 10), rng.sample(chinese, 10), english[:3] + chinese[:3]


def _get_newest_documents(product, size):
    return data.sort_newest_first(data.generate_account(product.seed, size))


def _find_matching_documents(product, documents, word):
    def has_match(document):
        return any(word in m.content for m in document.messages if m.role in product.searched_roles)

    return list(islice(filter(has_match, documents), 20))


def _build_title_check(documents, snippet=None):
    expected = [document.session.title for document in documents]

    def check_response(response):
        rows = response["items"] if snippet else response
        assert _get_titles(rows) == expected, (
            f"{len(rows)} rows differ from {len(expected)} expected"
        )
        assert not snippet or all(snippet in row["snippet"] for row in rows)

    return check_response


def _get_titles(rows):
    return [row["title"] for row in rows]
