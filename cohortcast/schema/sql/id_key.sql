-- What all spellings of an id share: 007, 7 and 7.0 have one key, and so have P-01, p1 and sub-P1.
CREATE OR REPLACE TEMP MACRO id_key(id) AS coalesce(nullif(
    lower(id)
    .translate('０１２３４５６７８９', '0123456789')
    .regexp_replace('^sub-(.)', '\1')
    .regexp_replace('([0-9])\.0+$', '\1')
    .regexp_replace('^([0-9]{1,3}),([0-9]{3})(?:,([0-9]{3}))?$', '\1\2\3')
    .regexp_replace('[^\pL\pN]+', '-', 'g')
    .regexp_replace('(^|[^0-9])0+([0-9])', '\1\2', 'g')
    -- A separator matters only between two numbers.
    .regexp_replace('(^|\pL)-', '\1', 'g')
    .regexp_replace('-($|\pL)', '\1', 'g')
, ''), id)
