"""The functions that search indexes and queries share. `db/indexes.py` builds the indexes."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m002_search"
DESCRIPTION = "Case folding and tokenization for search"

# upper() unifies final sigma and dotless i. ASCII text skips the conversion to wide characters.
FUNCTIONS = r"""
CREATE OR REPLACE FUNCTION normalize_text(text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN $1 IS NORMALIZED THEN $1 ELSE normalize($1) END;
CREATE OR REPLACE FUNCTION fold_text(text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN octet_length($1) = length($1) THEN lower($1 COLLATE "C") COLLATE "default"
        ELSE replace(replace(lower(upper(normalize_text($1))), 'ß', 'ss'), U&'i\0307', 'i') END;
CREATE OR REPLACE FUNCTION fold_without_cjk(text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN octet_length($1) = length($1) THEN lower($1 COLLATE "C") COLLATE "default"
        ELSE fold_text(
            regexp_replace(normalize_text($1), '[\u2e80-\u9fff\uac00-\ud7a3]+', chr(1), 'g')
        ) END;
CREATE OR REPLACE FUNCTION list_cjk_characters(text) RETURNS text[]
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN string_to_array(
        regexp_replace(normalize_text($1), '[^\u2e80-\u9fff\uac00-\ud7a3]+', '', 'g'), NULL
    );
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, FUNCTIONS)
