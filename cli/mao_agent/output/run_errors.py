"""Formats the error of a failed run, and a model's notices."""

from mao_agent.output.i18n import N_, _, get_language
from mao_agent.output.sanitize import sanitize_line

# The server's detailed `error` is English. In other languages, a summary of `reason` precedes it.
_REASON_SUMMARIES = {
    "model_rate_limited": N_("The model is rate limited. Try again later."),
    "model_interrupted": N_("The connection to the model broke before the answer ended."),
    "model_error": N_("The model request failed."),
    "model_unreachable": N_("The model cannot be reached. Check its address and status."),
    "model_timeout": N_("The model request timed out."),
    "model_key_refused": N_("The model's API key is missing or wrong."),
    "context_too_long": N_("The message does not fit in the model's context window."),
    "answer_cut_off": N_("The provider's output limit or content filter stopped the answer."),
    "model_refused": N_("The model refused to answer."),
    "empty_answer": N_("The model returned no answer."),
    "step_limit": N_("The turn made too many model calls. Send a message to continue."),
    "tool_unanswered": N_("A tool call had no answer. Open the session on its device, and /retry."),
    "server_lost": N_("The server stopped during this run. /retry runs it again."),
    "server_stopped": N_("The server shut down during this run. /retry runs it again."),
    "internal": N_("The server failed. Its log has the details."),
}
_NOTICES = {
    "no_tools": N_("The model does not support tools, so it answers without them."),
    "no_reasoning": N_("The model accepts tools only without reasoning, so reasoning is off."),
    "no_images": N_("The model does not take images, so it answers without them."),
    "image_omitted": N_("The model refused an image, so it answers without that image."),
}


def format_model_notice(message: str, reason: str) -> str:
    return _(_NOTICES[reason]) if reason in _NOTICES else sanitize_line(message)


def format_run_error(error: str | None, reason: str | None = None) -> str:
    description = error or _("no reason was given")
    if reason in _REASON_SUMMARIES and get_language() != "en":
        description = f"{_(_REASON_SUMMARIES[reason])}\n{description}"
    return _("Run failed: {reason}", reason=description)
