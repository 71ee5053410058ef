-- Columns are listed because * omits MATERIALIZED and ALIAS ones.
SELECT {{ columns | join(", ") }}
FROM {{ table }} FINAL{{ " WHERE " ~ range if range else "" }};
