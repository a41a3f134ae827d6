/* How a back-up's file starts, in every format. */
#ifndef PROTO_BACKUP_H
#define PROTO_BACKUP_H

#define BACKUP_TITLE "coordinatord back-up, format "

#endif
