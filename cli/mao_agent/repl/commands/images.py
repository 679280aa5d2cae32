"""`/image`: attaches images to the next message."""

import base64
import mimetypes
import os
import shlex
from contextlib import suppress

from mao_agent.errors import CliError
from mao_agent.output.i18n import _, ngettext
from mao_agent.output.theme import DIM
from mao_agent.repl.commands.context import CommandContext
from mao_agent.session.attachment import AttachedSession
from mao_protocol import limits

_MAX_BYTES = 10 * limits.MIB  # per message, so that its base64 form fits in a frame
_MIME_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def add_image(context: CommandContext, argument: str) -> None:
    images = context.get_foreground().draft.images
    if argument == "clear":
        images.clear()
    elif argument:
        check_image_count(context.get_foreground(), len(images) + 1)
        max_bytes = _MAX_BYTES - sum(map(len, images)) * 3 // 4
        images.append(_read_data_uri(argument, max_bytes))
    if count := len(images):
        text = ngettext(
            "{count} image goes with your next message.",
            "{count} images go with your next message.",
            count,
        )
    else:
        text = _("No image is attached. /image PATH attaches one.")
    context.printer.print_text(text, DIM)


def check_image_count(attached: AttachedSession, image_count: int) -> None:
    if (model := attached.model) and not model.supports_vision:
        raise CliError(_("{name} takes no images. /model lists the others.", name=model.name))
    if image_count > (max_count := limits.IMAGES_PER_MESSAGE):
        raise CliError(_("A message takes at most {count} images.", count=max_count))


def _read_data_uri(argument: str, max_bytes: int) -> str:
    path = os.path.expanduser(argument)
    if not os.path.exists(path):
        with suppress(ValueError):  # a dragged-in path is quoted or escaped
            [path] = map(os.path.expanduser, shlex.split(argument))
    if not os.path.isfile(path):
        raise CliError(_("There is no file {path}.", path=path))
    if (mime_type := mimetypes.guess_file_type(path)[0]) not in _MIME_TYPES:
        raise CliError(_("{path} is not a PNG, JPEG, GIF or WebP image.", path=path))
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise CliError(_("Cannot read {path}: {cause}.", path=path, cause=error.strerror)) from None
    if len(content) > max_bytes:
        max_mib = _MAX_BYTES // limits.MIB
        raise CliError(_("A message's images may take {count} MiB in all.", count=max_mib))
    return f"data:{mime_type};base64,{base64.b64encode(content).decode()}"
