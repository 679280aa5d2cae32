"""Search by words and phrases, on every server."""

from mao_agent.client.rest import RestClient
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.errors import ErrorReason
from mao_protocol.limits import KEYWORD_CHARS, SEARCH_HITS
from mao_protocol.objects import SearchHit, SearchResult
from mao_protocol.search import contains_terms, split_terms


class SessionSearch:
    """Accumulates the pages of one query in `hits`."""

    def __init__(self, rest: RestClient, query: str, status: str | None = None) -> None:
        self._rest, self.query, self._status = rest, query.strip(), status
        self.terms = split_terms(self.query)
        if not self.terms or len(self.query) > KEYWORD_CHARS:
            raise CliError(_("Search for 1 to {limit} characters.", limit=KEYWORD_CHARS))
        self.hits: list[SearchHit] = []
        self.cursor: str | None = None  # of the next page
        self.is_capped = False  # more sessions may match, but the server cannot paginate

    @property
    def longest_term(self) -> str:
        return max(self.terms, key=len)

    def fetch_page(self) -> None:
        try:
            page = self._rest.search_sessions(
                terms=self.query, status=self._status, cursor=self.cursor
            )
        except CliError as error:
            if error.reason != ErrorReason.MISSING_PARAMETER:
                raise
            page = self._search_by_keyword()
        self.hits, self.cursor = self.hits + page.items, page.next_cursor

    def _search_by_keyword(self) -> SearchResult:
        """For a server without `terms`: query the longest term, and check the others here."""
        hits = self._rest.search_sessions(keyword=self.longest_term, status=self._status).items
        self.is_capped = len(hits) >= SEARCH_HITS
        return SearchResult(
            [hit for hit in hits if len(self.terms) == 1 or self._locate_terms(hit)]
        )

    def _locate_terms(self, hit: SearchHit) -> bool:
        """Set `hit.message_id` to the newest message with all terms. Return False if none has."""
        for page in self._rest.iter_history_pages(hit.id):
            for message in reversed(page.messages):
                if message.role != "TOOL" and contains_terms(message.content, self.terms):
                    hit.message_id = message.id
                    return True
        return contains_terms(hit.title, self.terms)
