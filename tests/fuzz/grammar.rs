//! The grammar of schedules. It leans to the ends of the years, and to odd zones and clock changes.

use crate::harness::Grammar;

#[rustfmt::skip]
pub const SCHEDULES: Grammar = Grammar(&[
    ("zone", "UTC|Europe/Berlin|America/New_York|Australia/Lord_Howe|Pacific/Apia|Pacific/Kiritimati|\
        America/Sao_Paulo|Africa/Casablanca|Antarctica/Troll|Asia/Manila|Etc/GMT+12|US/Eastern|Zulu|\
        Greenwich|Etc/UCT"),
    ("year", "2027|2027|<2020-2040>|<1960-2110>|2011|<1990-2030>|<0001-5000>|0001|5000"),
    ("month", "<01-12>|01|12|03|10"),
    ("day", "<01-28>|<01-28>|<25-31>|01"),
    ("hour", "<00-23>|00|02|23"),
    ("weekday", "SUN|MON|TUE|WED|THU|FRI|SAT|Sunday|friday"),

    ("cron", "<prefix><five>|<prefix><60s> <five>|<prefix><60s> <five> <years>|<prefix><nickname>|\
        CRON_DIALECT=chime <prefix><60s> <five>|\
        CRON_DIALECT=crontab <prefix><five>|CRON_DIALECT=spring <prefix><60s> <five>|\
        CRON_DIALECT=quartz <prefix><60s> <quartz>|CRON_DIALECT=quartz <prefix><60s> <quartz> <years>|\
        CRON_DIALECT=aws <prefix><quartz> <years>|<prefix>cron(<quartz> <years>)"),
    ("prefix", "|CRON_TZ=<zone> |CRON_TZ=<zone> |TZ='<zone>' "),
    ("nickname", "@daily|@hourly|@yearly|@weekly|@every <1-99>s|@every <1-99>h<0-59>m|@every 24h|\
        rate(<1-99> minutes)|rate(<1-182500> days)"),
    ("five", "<60s> <hours> <days> <months> <weekdays>|<0-59> <hours> <days> * *|0 <hour> * * <weekdays>"),
    ("quartz", "<60s> <hours> <days> <months> ?|<60s> <hours> ? <months> <weekdays>"),
    ("60s", "*|0|<0-59>|<0-59>,<0-59>|<0-59>-<0-59>|*/<1-60>|<0-59>/<1-60>|<0-59>-<0-59>/<1-60>"),
    ("hours", "*|<hour>|<hour>,<hour>|<hour>-<hour>|*/<1-24>|<hour>-<hour>/<1-24>"),
    ("days", "*|*|*/<1-31>|<days1>|<days1>,<days1>"),
    ("days1", "<day>|<day>-<day>|<day>/<1-31>|L|LW|L-<0-30>|L-<0-30>W|<day>W"),
    ("months", "*|*|<month>|<month>-<month>|*/<1-12>|FEB|nov-March|JAN/<1-12>,<month>"),
    ("weekdays", "*|?|*/<1-7>|<weekdays1>|<weekdays1>|<weekdays1>,<weekdays1>"),
    ("weekdays1", "<0-7>|<weekday>|<0-7>-<0-7>|<weekday>-<weekday>/<1-7>|<0-7>L|<weekday>#<1-5>|<1-7>#L|L"),
    ("years", "*|<year>|<year>-<year>|<year>,<year>|*/<1-3031>|<year>/<1-400>"),

    ("recurrence", "<event>|<event>|DTSTART<stamp> RRULE:<rule>|BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\n\
        UID:a\r\n<event>\r\nEND:VEVENT\r\n<change><change>END:VCALENDAR\r\n"),
    ("zoned", "BEGIN:VTIMEZONE\nTZID:Ours\n<onsets><onsets><onset>END:VTIMEZONE\n\
        DTSTART;TZID=Ours:<time>\nRRULE:<day_rule><extra>"),
    ("onsets", "BEGIN:DAYLIGHT\n<offsets>\nRRULE:FREQ=YEARLY;BYMONTH=<month>;<week>\nEND:DAYLIGHT\n"),
    ("week", "BYDAY=<1-4><code>|BYDAY=-1<code>|BYMONTHDAY=<day>|BYDAY=-1<code>;UNTIL=<time>Z"),
    ("onset", "|BEGIN:STANDARD\n<offsets>\nRDATE:<time>\nEND:STANDARD\n"),
    ("offsets", "DTSTART:<1990-2030>0101T<hour>0000\nTZOFFSETFROM:<offset>\nTZOFFSETTO:<offset>"),
    ("offset", "+0100|+0200|+0100|+0200|-<hour>30|+<hour>0015"),
    ("event", "DTSTART<stamp>\nRRULE:<rule><extra><extra>|DTSTART<stamp>\nRRULE:<rule>|DTSTART<stamp><extra>"),
    ("change", "|BEGIN:VEVENT\nUID:a\nRECURRENCE-ID<stamp>\nDTSTART<stamp>\nEND:VEVENT\n|\
        BEGIN:VEVENT\nUID:a\nRECURRENCE-ID<stamp>\nSTATUS:CANCELLED\nEND:VEVENT\n"),
    ("extra", "|\nRDATE<stamp>|\nEXDATE<stamp>,<time>|\nRDATE;VALUE=PERIOD:<time>Z/PT1H|\nEXDATE:<date>|\
        \nSUMMARY;X=\"a:b\":Folded\n here"),
    ("stamp", ":<time>|:<time>Z|;TZID=<zone>:<time>|;TZID=<zone>:<time>|;VALUE=DATE:<date>|\
        ;TZID=\"W. Europe Standard Time\":<time>|;TZID=/a/b/<zone>:<iso>T<hour>:30"),
    ("date", "<year><month><day>|<year><month><day>|<year><month><day>|500012<28-31>|000101<01-03>"),
    ("time", "<date>T<hour>0000|<date>T<hour><00-59><00-60>"),
    ("rule", "FREQ=<fine><step><end><by><by>|<day_rule>|<day_rule><by>|<day_rule><by><by>"),
    ("day_rule", "FREQ=<coarse><step><end>|FREQ=<coarse><step><end><by>|\
        FREQ=MONTHLY<step><end>;BYDAY=<sign><1-5><code>|FREQ=YEARLY<step><end>;<in_year>"),
    ("fine", "SECONDLY|MINUTELY|HOURLY|HOURLY"),
    ("coarse", "DAILY|WEEKLY|MONTHLY|YEARLY"),
    ("step", "||;INTERVAL=<1-14>|;INTERVAL=<1-14>|;INTERVAL=<1-400>|;INTERVAL=<1-1000000>"),
    ("end", "||;COUNT=<1-9>|;COUNT=<1-999>|;COUNT=<1-1000000>|;UNTIL=<date>|;UNTIL=<time>|;UNTIL=<time>Z"),
    ("by", "||;BYMONTH=<month>,<month>|;BYMONTHDAY=<sign><day>|;BYDAY=<code>,<code>|;BYHOUR=<hour>,<hour>|\
        ;BYMINUTE=<0-59>|;BYSECOND=<0-60>,0|;BYDAY=<code>,<code>;BYSETPOS=<sign><1-3>|;WKST=<code>"),
    ("in_year", "BYWEEKNO=<sign><1-53>|BYWEEKNO=1,-1,53;BYDAY=<code>|BYYEARDAY=<sign><1-366>,<sign>366|\
        BYDAY=<sign><1-53><code>"),
    ("code", "MO|TU|WE|TH|FR|SA|SU"),
    ("sign", "|-"),

    ("excluding", "<basis>\n<exclusion>|<basis>\n<exclusion>\n<exclusion>|\
        <basis>\r\n<exclusion>\r\n<exclusion>\r\nMOVE:<way>"),
    ("basis", "<cron>|<event>|<prefix><0-59> <hours> * * <weekdays>|<prefix><nickname>"),
    ("exclusion", "EXCEPT:<items>|EXCEPT:<items>|EXCEPT:<items>|MOVE:<way>|WORKING-DAYS:<iso>|BUSINESS-DAY:<sign><1-24>|\
        EXCEPT-EVENT:DTSTART:<date> DURATION:P<length>D RRULE:<day_rule> EXDATE:<date>"),
    ("way", "NEXT|PREVIOUS"),
    ("items", "<item>|<item>, <item>|<item>,<item>,<item>"),
    ("item", "<iso>|<year>-01-01..<iso>|2027-<month>-01..2028-<month>-01|<weekday>|<weekday>|\
        <hour>:00-<hour>:<00-59>|<hour>:30:30-24:00"),
    ("iso", "<year>-<month>-<day>"),
    ("length", "1|1|<1-9>|<1-400>|<1-2000000>"),

    ("holidays", "BEGIN:VCALENDAR\r\n<holiday><holiday><holiday>END:VCALENDAR\r\n|<holiday>"),
    ("holiday", "BEGIN:VEVENT\r\nUID:<1-2>\r\nDTSTART;VALUE=DATE:<date>\r\n<detail><detail>END:VEVENT\r\n|\
        BEGIN:VEVENT\r\nUID:<1-2>\r\nDTSTART:<date>\r\nRRULE:<day_rule>\r\n<detail>END:VEVENT\r\n|\
        BEGIN:VEVENT\nDTSTART<stamp>\nX-MICROSOFT-CDO-ALLDAYEVENT:TRUE\n<detail><detail>END:VEVENT\n"),
    ("detail", "||DTEND:<date>\n|DTEND<stamp>\n|X-APPLE-SPECIAL-DAY:ALTERNATE-WORKDAY\n|RRULE:\n|\
        DURATION:P<length>D\n|DURATION:PT<1-99>H\n|RDATE:<date>,<date>\n|\
        EXDATE:<date>\n|RECURRENCE-ID:<date>\n|STATUS:CANCELLED\n|BEGIN:VALARM\nEND:VALARM\n"),

    // Flow style, which the test also turns into TOML.
    ("config", "{<pace><option><option>}|{<pace><option>}|{<pace><repeat><repeat><option>}|\
        {\"after\": \"<duration>\"<option>}|{\"at\": \"<moment>\", \"zone\": \"<zone>\"<option>}"),
    ("pace", "\"every\": \"<duration>\"|\"fixed_delay\": \"<duration>\"|\"cron\": \"<cron>\"|\
        \"cron\": \"<five>\", \"zone\": \"<zone>\", \"except\": [\"<item>\", \"<item>\"]<moves>|\
        \"cron\": \"0 <quartz>\", \"dialect\": \"quartz\"|\
        \"calendar\": \"DTSTART:<time>\\nRRULE:<day_rule>\", \"zone\": \"<zone>\""),
    ("moves", "|, \"move_to\": \"next_business_day\""),
    ("option", "|, \"jitter\": \"<duration>\"|, \"timeout\": \"<duration>\"|, \"priority\": <sign><1-128>|\
        , \"group\": \"a\"|, \"retry\": {\"attempts\": <1-9>, \"jitter\": false}|\
        , \"retry\": {\"attempts\": 3, \"backoff\": \"<duration>\", \"max_backoff\": \"<duration>\"}"),
    ("repeat", ", \"first\": \"<duration>\"|, \"first\": \"<moment>\"|, \"until\": \"<duration>\"|\
        , \"until\": \"<moment>\"|, \"limit\": <1-9>|, \"missed\": \"restart\"|, \"overlap\": \"allow\"|\
        , \"missed\": {\"burst\": <1-1000>}|, \"missed\": {\"skip_after\": \"<duration>\"}|\
        , \"one_at_a_time\": true|, \"stop_on_failure\": true"),
    ("duration", "<1-999>ms|<1-99>s|<1-99>h <1-99>m|<1-182500> days|<0-9>.<0-999>h|<1-9>w|PT<1-99>M|<0-9>ns"),
    ("moment", "<iso>T<hour>:00:00Z|<iso> <hour>:30|<iso> <hour>:30 +<hour>:00|<iso>T<hour>:30[<zone>]"),
]);
