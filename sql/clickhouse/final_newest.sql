-- FINAL sees each shard, merged table or buffer alone, so one more step picks a winner for each key.
SELECT {{ columns | join(", ") }}
FROM (
    SELECT {{ columns | join(", ") }}
    FROM (
        {{ rows }}
        {% if is_deleted %}
        -- A tombstone hides older versions in the other pieces too.
        UNION ALL
        SELECT {{ columns | join(", ") }}{{ ", 0" if is_buffer else "" }} FROM {{ table }} WHERE {{ is_deleted }} != 0 AND ({{ range or 1 }})
        {% endif %}
    )
    ORDER BY
        {% if version %}
        {{ version }} DESC,
        {% endif %}
        {% if is_buffer %}
        __bh_order DESC,
        {% endif %}
        {% if is_deleted or sign %}
        {{ is_deleted or "-" ~ sign }},
        {% endif %}
        -- Any order will do for a tie, if it is the same on every read.
        cityHash64(tuple({{ columns | join(", ") }}))
    LIMIT 1 BY {{ key }}
)
{% if is_deleted %}
WHERE {{ is_deleted }} = 0
{% elif sign %}
WHERE {{ sign }} > 0
{% endif %}
;
