"""The `mao-server` command."""

import sys

from mao_protocol.errors import ApiError
from mao_server.commands.parser import build_parser
from mao_server.errors import CommandError


def main() -> None:
    options = build_parser().parse_args()
    try:
        options.load_handler()(options)
    except (CommandError, ApiError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            sys.exit(f"mao-server: {error.filename}: {error.strerror}.")
        sys.exit(f"mao-server: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
