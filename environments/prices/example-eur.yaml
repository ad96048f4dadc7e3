# To show another currency. Nobody is known to quote these, so publish nothing that rests on them.
currency: EUR
date: null
source: example prices with no published source
per_gpu_hour: {MI355X: 2.18, B300: 5.22}
