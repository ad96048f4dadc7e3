"""The rehearsal's model and draft: as small as can be, around a vocabulary as large as K3's."""
