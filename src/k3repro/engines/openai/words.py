"""What a random prompt is made of where it must be text."""

# Short and common enough to be one token each, after a space, in the usual vocabularies.
_COMMON = """
    time year people way day man thing woman life child world school state family student group
    country problem hand part place case week company system program question work government
    number night point home water room mother area money story fact month lot right study book eye
    job word business issue side kind head house service friend father power hour game line end
    member law car city name team minute idea body back parent face level office door health person
    art war history party result change morning reason girl moment air teacher force foot boy age
    policy music market sense nation plan college interest death effect class control care field
    role rate heart show light voice wife mind price report son view town road arm value action
    model season tax position player record paper space ground form event matter center site project
    star table court oil cost figure street image phone data picture piece land product wall news
    test movie north love support step type film tree source red blue green black white good new
    first last long great little old big high small large next early young few bad same able
"""
WORDS = tuple(f" {word}" for word in _COMMON.split())
